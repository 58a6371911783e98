package router

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// Covering returns the most specific of patterns that covers a canonical hostname. No patterns cover any.
func Covering(patterns []string, hostname []byte) (pattern string, found bool) {
	var hosts Hosts[*string]
	for i := range patterns {
		hosts.Add(patterns[i], &patterns[i])
	}
	if best := hosts.Best(hostname); best != nil {
		return *best, true
	}
	return "", len(patterns) == 0
}

// Unmet describes match's conditions other than the path that req does not meet.
func Unmet(match *table.Match, req *message.Request) (unmet []string) {
	defer req.Meter.Rest()
	if !holds(&table.Match{Method: match.Method}, nil, req) {
		unmet = append(unmet, "method "+match.Method)
	}
	for _, header := range match.Headers {
		if !holds(&table.Match{Headers: []table.ValueMatch{header}}, nil, req) {
			unmet = append(unmet, describeValue("header", header))
		}
	}
	for _, query := range match.Query {
		if !holds(&table.Match{Query: []table.ValueMatch{query}}, nil, req) {
			unmet = append(unmet, describeValue("query", query))
		}
	}
	return unmet
}

func describeValue(kind string, match table.ValueMatch) string {
	if match.Regexp != nil {
		return fmt.Sprintf("%s %s~%s", kind, match.Name, match.Value)
	}
	return fmt.Sprintf("%s %s=%s", kind, match.Name, match.Value)
}

// Precedence says why the winner came before another match that also holds. Each comes with its hostname.
func Precedence(winnerHost string, winner *table.Match, loserHost string, loser *table.Match) string {
	kinds := []table.PathKind{table.PathExact, table.PathRegexp, table.PathPrefix}
	switch {
	case !strings.EqualFold(winnerHost, loserHost):
		return "the winner's hostname is more specific"
	case winner.PathKind != loser.PathKind:
		names := []string{"an exact path", "a regular expression", "a prefix"}
		return names[slices.Index(kinds, winner.PathKind)] + " comes before " + names[slices.Index(kinds, loser.PathKind)]
	case winner.PathKind == table.PathPrefix && Prefix(winner) != Prefix(loser):
		return longerPath
	}
	_, reason := compareMatches(winner, loser)
	return reason
}
