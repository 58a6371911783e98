package backup

import (
	"fmt"
	"slices"
)

// holder names an object, which may hold addresses.
type holder struct{ kind, name string }

func (h holder) String() string { return h.kind + "/" + h.name }

// holding is one holder's addresses, IP or MAC, in a Subnet. LoadBalancer addresses are in none.
type holding struct {
	holder
	subnet    string
	addresses []string
}

type place struct{ subnet, address string }

// ledger knows who has each address.
type ledger map[place][]holder

func (l ledger) add(h holding) {
	for _, address := range h.addresses {
		at := place{h.subnet, address}
		l[at] = append(l[at], h.holder)
	}
}

// check fails if anyone else has one of h's addresses.
func (l ledger) check(h holding) error {
	for _, address := range h.addresses {
		for _, other := range l[place{h.subnet, address}] {
			if other != h.holder {
				return fmt.Errorf("%s is held by %s", address, other)
			}
		}
	}
	return nil
}

// refusals returns why each of the wanted holdings that would share an address cannot be had. One that is granted
// replaces its holder's live holding, so two holders may swap. One that is refused leaves it, which may stop another.
func refusals(live, wanted []holding) map[holder]error {
	refused := map[holder]error{}
	for {
		wanted = slices.DeleteFunc(slices.Clone(wanted), func(h holding) bool { return refused[h.holder] != nil })
		taken, moving, before := ledger{}, map[holder]bool{}, len(refused)
		for _, h := range wanted {
			moving[h.holder] = true
		}
		for _, h := range live {
			if !moving[h.holder] {
				taken.add(h)
			}
		}
		for _, h := range wanted {
			if err := taken.check(h); err != nil {
				refused[h.holder] = fmt.Errorf("%w; free it, and restore again", err)
			} else {
				taken.add(h)
			}
		}
		if len(refused) == before {
			return refused
		}
	}
}
