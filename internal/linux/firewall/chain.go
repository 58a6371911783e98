package firewall

import (
	"fmt"
	"slices"
	"strings"
)

const lockedRemedy = "only the program that owns the table may change it; have that accept the interfaces ovn0 and weft-svc"

type hook int

const (
	input hook = iota
	forward
)

// table is another program's, in nftables or in iptables-legacy.
type table interface {
	fmt.Stringer
	rules(chain string) ([]rule, error)
	// replace removes found.own and adds the openings at found.place, in one transaction.
	replace(chain string, found chainState, openings []opening) error
}

// chain is a base chain.
type chain struct {
	table      table
	name       string
	hook       hook
	ipv4, ipv6 bool
	dropPolicy bool
	// locked says that the kernel lets only the table's owner change it.
	locked bool
}

func (c chain) String() string { return fmt.Sprint(c.table, " ", c.name) }

func (c chain) needsFirewalld() bool {
	t, inNftables := c.table.(nftTable)
	return c.locked && inNftables && t.Name == firewalldName
}

// action is what a rule does with the packets that it matches.
type action int

const (
	observes action = iota // logs or counts
	modifies
	leaves // accepts or returns
	denies
	jumps
	goesTo
)

type rule struct {
	action action
	// conditional is false if the rule matches every packet.
	conditional bool
	origin      origin
	// target is the chain of a jump or a goto.
	target  string
	comment string
	// The rule is deleted by its handle in nftables, and by its text in iptables-legacy.
	handle uint64
	text   string
}

func (r rule) isOwn() bool { return strings.HasPrefix(r.comment, commentPrefix) }

// chainState is a chain as it was found.
type chainState struct {
	own, others []rule
	// denies says that a packet which no rule picks out is dropped or rejected.
	denies bool
	// place is the index in others before which Weft's rules belong, and inPlace says that they are there.
	place   int
	inPlace bool
}

func (s chainState) holds(want []opening) bool {
	return s.inPlace && slices.EqualFunc(s.own, want, func(r rule, o opening) bool { return r.comment == o.comment() })
}

func (c chain) open(ports []Port) error {
	found, err := c.read()
	if err != nil {
		return err
	}
	want := c.wanted(ports)
	// Rules stay in a chain that has stopped denying, as ufw's do for a moment at each reload.
	if !found.denies && len(found.own) == 0 || found.holds(want) {
		return nil
	}
	if c.locked {
		return fmt.Errorf("%s denies by default, and %s", c, lockedRemedy)
	}
	if err := c.table.replace(c.name, found, want); err != nil {
		return fmt.Errorf("add Weft's rules to %s: %w", c, err)
	}
	return nil
}

func (c chain) read() (found chainState, err error) {
	w := walker{table: c.table}
	all := w.rules(c.name)
	for _, r := range all {
		if r.isOwn() {
			found.own = append(found.own, r)
		} else {
			found.others = append(found.others, r)
		}
	}
	found.place, found.denies = w.end(found.others)
	found.denies = found.denies || c.dropPolicy
	// What is about to be dropped is often logged first.
	for found.place > 0 && w.onlyObserves(found.others[found.place-1]) {
		found.place--
	}
	found.inPlace = slices.Equal(all[found.place:found.place+len(found.own)], found.own)
	if w.err != nil {
		return chainState{}, fmt.Errorf("read %s: %w", c, w.err)
	}
	return found, nil
}

// walker follows the way of a packet that no condition matches. The kernel allows no loop of jumps.
type walker struct {
	table table
	err   error
}

func (w *walker) rules(chain string) []rule {
	if w.err != nil {
		return nil
	}
	rules, err := w.table.rules(chain)
	w.err = err
	return rules
}

// end returns the index of the rule that no packet gets past, or the rules' number, and whether that rule denies.
func (w *walker) end(rules []rule) (index int, denied bool) {
	for i, r := range rules {
		if r.conditional {
			continue
		}
		switch r.action {
		case denies, leaves:
			return i, r.action == denies
		case jumps, goesTo:
			if _, denied := w.end(w.rules(r.target)); denied || r.action == goesTo {
				return i, denied
			}
		case observes, modifies:
		}
	}
	return len(rules), false
}

func (w *walker) onlyObserves(r rule) bool {
	if r.action == jumps && !r.conditional {
		return !slices.ContainsFunc(w.rules(r.target), func(inner rule) bool { return !w.onlyObserves(inner) })
	}
	return r.action == observes
}
