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
	rule   *gatewayapi.PlacedRule
	reason string
}

var matchEverything = []table.Match{{Path: "/"}}

func matchesOf(rule *gatewayapi.PlacedRule) []table.Match {
	if len(rule.Matches) == 0 {
		return matchEverything
	}
	return rule.Matches
}

// nearMisses lists the rules that fail in one respect, or match and lose.
func (q *inquiry) nearMisses(c candidate) (found []agentapi.NearMiss) {
	for _, u := range q.Result.UnattachedTo(c.entrance.Parent) {
		if _, covered := router.Covering(u.Hostnames, q.hostname); covered {
			found = append(found, agentapi.NearMiss{Origin: agentapi.Origin{Object: u.Route, Field: u.Cause.Field}, Reason: "is not in force: " + u.Cause.Message})
		}
	}
	var misses []miss
	seen := map[string]bool{}
	if c.winner.Value != nil {
		seen[c.winner.Value.Name] = true
	}
	for _, e := range append([]*gatewayapi.Entrance{c.entrance}, c.siblings...) {
		for i := range e.Rules {
			if rule := &e.Rules[i]; !seen[rule.Name] {
				m := q.closest(c, e, rule)
				seen[rule.Name] = e == c.entrance || m.closeness < far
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

func (q *inquiry) closest(c candidate, on *gatewayapi.Entrance, rule *gatewayapi.PlacedRule) miss {
	best, matches := miss{closeness: far}, matchesOf(rule)
	for i := range matches {
		if how, reason := q.judge(c, on, rule, &matches[i]); how < best.closeness {
			best = miss{how, rule, reason}
		}
	}
	return best
}

func (q *inquiry) judge(c candidate, on *gatewayapi.Entrance, rule *gatewayapi.PlacedRule, match *table.Match) (closeness, string) {
	pattern, hostHolds := router.Covering(rule.Hostnames, q.hostname)
	pathHolds, unmet, winner := router.PathHolds(match, q.req), router.Unmet(match, q.req), c.winner.Value
	switch {
	case on != c.entrance && on.Audience != nil && on.Port == c.entrance.Port:
		return otherListener, "is set aside, since the client's namespace has routes of its own on this port"
	case hostHolds && pathHolds && len(unmet) == 0 && on != c.entrance:
		return otherListener, fmt.Sprintf("matches, but is on listener %s (%s, port %d)", on.Section, on.Protocol, on.Port)
	case on != c.entrance:
	case hostHolds && pathHolds && len(unmet) > 0:
		return unmetCondition, "needs " + strings.Join(unmet, " and ")
	case hostHolds && pathHolds && winner != nil:
		return outranked, "matches too, but " + router.Precedence(c.winner.Hostname, &matchesOf(winner)[c.winner.Index], pattern, match)
	case hostHolds && pathHolds:
		return unmetCondition, "takes only CONNECT requests"
	case hostHolds && resembles(match.Path, q.req.Path):
		return similarPath, "needs " + gatewayapi.DescribeMatch(*match)
	case hostHolds && winner == nil:
		return otherPath, "needs " + gatewayapi.DescribeMatch(*match)
	case pathHolds && len(unmet) == 0 && (winner == nil || suggest.Closest(string(q.hostname), rule.Hostnames) != ""):
		return otherHost, "needs hostname " + strings.Join(rule.Hostnames, " or ")
	}
	return far, ""
}

// resembles reports whether path starts as wanted does, but for case or a slip.
func resembles(wanted string, path []byte) bool {
	start := bytes.ToLower(path[:min(len(path), len(wanted))])
	return len(wanted) > 1 && suggest.Closest(wanted, []string{string(start)}) != ""
}
