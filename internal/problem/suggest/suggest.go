// Package suggest finds the word that a misspelt one was meant to be. It touches nothing.
package suggest

import "strings"

// Closest returns the candidate nearest to word, ignoring case, or "" if none
// is near enough to be a likely slip. Ties go to the first in sorted order.
func Closest(word string, candidates []string) string {
	const lettersPerSlip = 4
	best, bestDistance := "", max(1, len(word)/lettersPerSlip)
	for _, candidate := range candidates {
		if max(len(word)-len(candidate), len(candidate)-len(word)) > bestDistance {
			continue
		}
		d := distance(strings.ToLower(word), strings.ToLower(candidate))
		if d < bestDistance || d == bestDistance && (best == "" || candidate < best) {
			best, bestDistance = candidate, d
		}
	}
	return best
}

// distance counts the insertions, deletions, substitutions and swaps of
// neighbours that turn a into b.
func distance(a, b string) int {
	cost := make([][]int, len(a)+1)
	for i := range cost {
		cost[i] = make([]int, len(b)+1)
		for j := range cost[i] {
			if i == 0 || j == 0 {
				cost[i][j] = i + j
				continue
			}
			substitution := cost[i-1][j-1]
			if a[i-1] != b[j-1] {
				substitution++
			}
			cost[i][j] = min(substitution, cost[i-1][j]+1, cost[i][j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				cost[i][j] = min(cost[i][j], cost[i-2][j-2]+1)
			}
		}
	}
	return cost[len(a)][len(b)]
}
