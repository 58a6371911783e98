package explain

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/problem/suggest"
	"github.com/weftnet/weft/l7proxy/internal/engine/router"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

const maxNearMisses = 8

// closeness orders near misses, the most telling first.
type closeness int

const (
	unmetCondition closeness = iota
	outranked
	otherListener
	similarPath
	otherPath
	otherHost
	far
)

type miss struct {
	closeness
	rule   *gatewayapi.AttachedRule
	reason string
}

// nearMisses lists the rules that fail in one respect, or match and lose.
func (x *explainer) nearMisses(c candidate) (found []agentapi.NearMiss) {
	for _, u := range x.Result.UnattachedTo(c.listener.Parent) {
		if _, covered := router.Covering(u.Hostnames, x.hostname); covered {
			found = append(found, agentapi.NearMiss{
				Origin: agentapi.Origin{Object: u.Route, Field: u.Cause.Field},
				Reason: "is not in force: " + u.Cause.Message,
			})
		}
	}
	var misses []miss
	seen := map[string]bool{}
	if c.winner.Value != nil {
		seen[c.winner.Value.Name] = true
	}
	for _, l := range append([]*gatewayapi.DeclaredListener{c.listener}, c.siblings...) {
		for i := range l.Rules {
			if rule := &l.Rules[i]; !seen[rule.Name] {
				m := x.closest(c, l, rule)
				seen[rule.Name] = l == c.listener || m.closeness < far
				if m.closeness < far {
					misses = append(misses, m)
				}
			}
		}
	}
	slices.SortStableFunc(misses, func(a, b miss) int { return cmp.Compare(a.closeness, b.closeness) })
	for _, m := range misses[:min(len(misses), maxNearMisses)] {
		found = append(found, agentapi.NearMiss{Origin: m.rule.Origin(), Reason: m.reason})
	}
	return found[:min(len(found), maxNearMisses)]
}

func (x *explainer) closest(c candidate, on *gatewayapi.DeclaredListener, rule *gatewayapi.AttachedRule) miss {
	best := miss{closeness: far}
	matches := router.OrEverything(rule.Matches)
	for i := range matches {
		if how, reason := x.compare(c, on, rule, &matches[i]); how < best.closeness {
			best = miss{how, rule, reason}
		}
	}
	return best
}

// compare says how close one match of a rule on a listener came to taking the request, and why it did not.
func (x *explainer) compare(
	c candidate, on *gatewayapi.DeclaredListener, rule *gatewayapi.AttachedRule, match *table.Match,
) (closeness, string) {
	pattern, hostHolds := router.Covering(rule.Hostnames, x.hostname)
	pathHolds := router.PathHolds(match, x.req)
	unmet := router.Unmet(match, x.req)
	winner := c.winner.Value
	switch {
	case on != c.listener && on.Audience != nil && on.Port == c.listener.Port:
		return otherListener, "is set aside, since the client's namespace has routes of its own on this port"
	case hostHolds && pathHolds && len(unmet) == 0 && on != c.listener:
		return otherListener, fmt.Sprintf("matches, but is on listener %s (%s, port %d)", on.Section, on.Protocol, on.Port)
	case on != c.listener:
	case hostHolds && pathHolds && len(unmet) > 0:
		return unmetCondition, "needs " + strings.Join(unmet, " and ")
	case hostHolds && pathHolds && winner != nil:
		winningMatch := &router.OrEverything(winner.Matches)[c.winner.Index]
		return outranked, "matches too, but " + router.Precedence(c.winner.Hostname, winningMatch, pattern, match)
	case hostHolds && pathHolds:
		return unmetCondition, "takes only CONNECT requests"
	case hostHolds && resembles(match.Path, x.req.Path):
		return similarPath, "needs " + gatewayapi.DescribeMatch(*match)
	case hostHolds && winner == nil:
		return otherPath, "needs " + gatewayapi.DescribeMatch(*match)
	case pathHolds && len(unmet) == 0 && (winner == nil || suggest.Closest(string(x.hostname), rule.Hostnames) != ""):
		return otherHost, "needs hostname " + strings.Join(rule.Hostnames, " or ")
	}
	return far, ""
}

// resembles reports whether path starts as wanted does, but for case or a typo.
func resembles(wanted string, path []byte) bool {
	start := bytes.ToLower(path[:min(len(path), len(wanted))])
	return len(wanted) > 1 && suggest.Closest(wanted, []string{string(start)}) != ""
}
