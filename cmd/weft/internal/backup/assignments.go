package backup

import (
	"fmt"
	"slices"
)

// objectKey names an object in a backup or in the cluster.
type objectKey struct{ kind, name string }

func (k objectKey) String() string { return k.kind + "/" + k.name }

// assignment is one object's addresses, IP or MAC, in a Subnet. LoadBalancer addresses are in none.
type assignment struct {
	owner     objectKey
	subnet    string
	addresses []string
}

type subnetAddress struct{ subnet, address string }

// addressOwners knows which objects have each address.
type addressOwners map[subnetAddress][]objectKey

func (o addressOwners) add(a assignment) {
	for _, address := range a.addresses {
		key := subnetAddress{a.subnet, address}
		o[key] = append(o[key], a.owner)
	}
}

// check fails if another object has one of a's addresses.
func (o addressOwners) check(a assignment) error {
	for _, address := range a.addresses {
		for _, other := range o[subnetAddress{a.subnet, address}] {
			if other != a.owner {
				return fmt.Errorf("%s is held by %s", address, other)
			}
		}
	}
	return nil
}

// refusals returns, by owner, the wanted assignments that would duplicate an address.
//
// An assignment that is granted replaces its owner's live one, so two owners may swap addresses. A refused owner
// keeps its live addresses, which may in turn block another, so the search repeats until it refuses no more.
func refusals(live, wanted []assignment) map[objectKey]error {
	refused := map[objectKey]error{}
	for {
		before := len(refused)
		wanted = slices.DeleteFunc(slices.Clone(wanted), func(a assignment) bool { return refused[a.owner] != nil })
		moving := map[objectKey]bool{}
		for _, a := range wanted {
			moving[a.owner] = true
		}
		taken := addressOwners{}
		for _, a := range live {
			if !moving[a.owner] {
				taken.add(a)
			}
		}
		for _, a := range wanted {
			if err := taken.check(a); err != nil {
				refused[a.owner] = fmt.Errorf("%w; free it, and restore again", err)
			} else {
				taken.add(a)
			}
		}
		if len(refused) == before {
			return refused
		}
	}
}
