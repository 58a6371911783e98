package engine

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// filled lists the trailers that came, and not those that were only announced.
func filled(trailer http.Header) string {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(trailer)), func(name string) bool { return len(trailer[name]) == 0 })
	return strings.Join(names, " ")
}

var setsAndRemoves = table.HeaderEdit{Set: []table.Header{{Name: "X-Set", Value: "proxy"}}, Remove: []string{"x-removed"}}

func TestRequestTrailersFollowTheRulesForHeaders(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		receiver := func() (*origin, chan string) {
			seen := make(chan string, 1)
			return newOrigin(t, func(_ http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body) // a failure leaves the trailers empty
				seen <- filled(r.Trailer)
			}), seen
		}
		o, atBackend := receiver()
		mirror, atMirror := receiver()
		c := protocols.connect(o, func(rule *table.Rule) {
			rule.Filters.RequestHeaders = setsAndRemoves
			rule.Filters.Mirrors = []table.Mirror{{Backend: mirror.backend(), Fraction: 1}}
			rule.Backends[0].Filters.RequestHeaders.Remove = []string{"X-Inner"}
		})
		for _, size := range []int{5, 20_000} {
			req := c.request(http.MethodPost, "/", unsized(pattern(size)))
			req.Trailer = http.Header{}
			for name := range strings.FieldsSeq(`Checksum Trace_id X-Real-IP X_Real_IP X-Forwarded-For X-Forwarded-Host X-Forwarded-Proto
				Forwarded X-Request-Id Cookie Authorization X-Set X_Set X-Removed X_Removed X-Inner`) {
				req.Trailer.Set(name, "client")
			}
			equal(t, "status", c.do(req).StatusCode, 200)
			equal(t, fmt.Sprint("at the backend, after ", size), receive(t, "the request", atBackend), "Checksum Trace_id")
			copied := strings.TrimSuffix(receive(t, "the copy", atMirror), " X-Inner") // that filter is not the mirror's
			equal(t, fmt.Sprint("at the mirror, after ", size), copied, "Checksum Trace_id")
		}
	})
}

func TestResponseTrailersFollowTheRulesForHeaders(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		names := []string{"Checksum", "X-Set", "X-Removed", "X_removed"}
		c := protocols.connect(newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header()["Trailer"] = names
			reflects(w, r)
			_ = http.NewResponseController(w).Flush() // the client notices
			for _, name := range names {
				w.Header().Set(name, "backend")
			}
		}), func(rule *table.Rule) { rule.Filters.ResponseHeaders = setsAndRemoves })
		for _, size := range []int{0, 5, 100_000} {
			got := c.do(c.request(http.MethodPost, "/", strings.NewReader(pattern(size))))
			equal(t, fmt.Sprint("trailers after ", size), filled(got.Trailer), "Checksum")
		}
	})
}
