package network

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/match"
)

// Sets are the address sets and port groups that a match may name.
type Sets struct {
	// Addresses holds each set's members.
	Addresses  map[string][]string
	PortGroups []string
}

func (s *Sets) clone() Sets {
	clone := Sets{Addresses: map[string][]string{}}
	if s != nil {
		maps.Copy(clone.Addresses, s.Addresses)
		clone.PortGroups = s.PortGroups
	}
	return clone
}

func (s *Sets) env() match.Env {
	env := match.Env{PortGroups: s.PortGroups, Members: s.Addresses}
	for name, members := range s.Addresses {
		env.AddressSets = append(env.AddressSets, name)
		if slices.ContainsFunc(members, isIPv6Member) {
			env.IPv6Sets = append(env.IPv6Sets, name)
		}
	}
	// ovn-northd derives two address sets from each port group.
	for _, group := range s.PortGroups {
		env.AddressSets = append(env.AddressSets, group+"_ip4", group+"_ip6")
		env.IPv6Sets = append(env.IPv6Sets, group+"_ip6")
	}
	slices.Sort(env.AddressSets)
	return env
}

func isIPv6Member(member string) bool {
	address, _, _ := strings.Cut(member, "/")
	addr, err := ParseAddr(address)
	return err == nil && addr.Is6()
}

// analyze keeps what it finds of a match that names no set, so that one object's edit does not have every other's read again.
func (r *resolver) analyze(expr string) (match.Info, error) {
	a, known := r.analyses[expr]
	if !known {
		a, known = r.earlierAnalyses[expr]
	}
	if !known {
		a.info, a.err = match.Analyze(expr, match.Env{AnySet: true, IPv6Sets: r.matchEnv.IPv6Sets, Members: r.matchEnv.Members})
	}
	if !strings.Contains(expr, "$") {
		r.analyses[expr] = a
	}
	return a.info, a.err
}

type analysis struct {
	info match.Info
	err  error
}

// onlyInOtherFamily reports whether a valid match takes some packets, but none in the family of addr.
func (r *resolver) onlyInOtherFamily(expr string, addr netip.Addr) bool {
	whole, _ := r.analyze(expr)
	narrowed, err := r.analyze(MatchFamily(addr) + " && (" + expr + ")")
	return err == nil && narrowed.Impossible && !whole.Impossible
}

// checkMatch reports whether OVN will parse the match of the entry at field.
func (r *resolver) checkMatch(expr, field string, report problem.Reporter) bool {
	field += ".match"
	info, err := r.analyze(expr)
	if err != nil {
		report.Invalid(field, "InvalidMatch", "%v", err)
		return false
	}
	if info.Impossible {
		report.Warning(field, "ImpossibleMatch", "no packet has all of these protocols at once; use || or separate entries")
	}
	if len(info.AddressSets)+len(info.PortGroups) == 0 {
		return true
	}
	if err := match.Check(expr, r.matchEnv); err != nil {
		report.Unresolved(field, "SetNotFound", "%v", err)
		// Only a caller that has seen OVN's sets can know that this one is missing.
		return r.in.ForeignSets == nil
	}
	return true
}
