package cluster

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

const (
	// maxCopiedBytes bounds the copies of one namespace's objects. Each counts for copyOverhead more than its data.
	maxCopiedBytes = 8 << 20
	copyOverhead   = 1 << 10
	// maxAbsent bounds the copies that one namespace causes by referring to what does not exist, or is refused.
	maxAbsent = 128
)

// shares decides which excerpts are copied.
type shares struct {
	// served has the data that was last admitted, by the copies' names.
	served map[string]map[string][]byte
	// refused has the last refusals. report gets the first new one of each namespace.
	refused map[problem.Ref]bool
	report  func(original problem.Ref)
}

func newShares(stored iter.Seq2[string, *corev1.Secret], report func(problem.Ref)) *shares {
	s := &shares{served: make(map[string]map[string][]byte), report: report}
	for name, secret := range stored {
		s.served[name] = secret.Data
	}
	return s
}

func copiedBytes(data map[string][]byte) int {
	if data == nil {
		return 0
	}
	size := copyOverhead
	for _, value := range data {
		size += len(value)
	}
	return size
}

// completed puts what is served in the place of each page that could not be read.
func (s *shares) completed(excerpts *gatewayapi.Excerpts) *gatewayapi.Excerpts {
	all := maps.Clone(excerpts.Of)
	for original, excerpt := range all {
		if excerpt.Incomplete {
			excerpt.Data = s.served[copyName(original)]
			all[original] = excerpt
		}
	}
	return &gatewayapi.Excerpts{Of: all}
}

// wantedCopies lets what is served keep its room, and gives the rest to key pairs first. A copy with no room to grow stays as it was.
func (s *shares) wantedCopies(excerpts *gatewayapi.Excerpts) map[string]wantedCopy {
	used, kept := make(map[string]int), make(map[problem.Ref]map[string][]byte)
	excerpts = s.completed(excerpts)
	for original, excerpt := range excerpts.Of {
		data := maps.Clone(s.served[copyName(original)])
		maps.DeleteFunc(data, func(key string, _ []byte) bool { return len(excerpt.Data[key]) == 0 })
		if copiedBytes(excerpt.Data) <= copiedBytes(s.served[copyName(original)]) {
			data = excerpt.Data
		}
		kept[original] = data
		used[original.Namespace] += copiedBytes(data)
	}
	inTurn := func(a, b problem.Ref) int {
		return cmp.Or(cmp.Compare(excerpts.Of[b].Use&gatewayapi.UseKeyPair, excerpts.Of[a].Use&gatewayapi.UseKeyPair),
			strings.Compare(a.String(), b.String()))
	}
	wanted, absent := make(map[string]wantedCopy), make(map[string]int)
	refused, reported := make(map[problem.Ref]bool), make(map[string]bool)
	clear(s.served)
	for _, original := range slices.SortedFunc(maps.Keys(excerpts.Of), inTurn) {
		excerpt, namespace := excerpts.Of[original], original.Namespace
		if growth := copiedBytes(excerpt.Data) - copiedBytes(kept[original]); growth <= 0 || used[namespace]+growth <= maxCopiedBytes {
			used[namespace] += growth
		} else {
			excerpt.Data, refused[original] = kept[original], true
			if !s.refused[original] && !reported[namespace] {
				reported[namespace] = true
				s.report(original)
			}
		}
		if excerpt.Data == nil {
			absent[excerpt.Tenant]++
			if absent[excerpt.Tenant] > maxAbsent {
				continue
			}
		}
		secret := encodeCopy(original, excerpt)
		wanted[secret.Name], s.served[secret.Name] = wantedCopy{secret, excerpt.Tenant}, excerpt.Data
	}
	s.refused = refused
	return wanted
}
