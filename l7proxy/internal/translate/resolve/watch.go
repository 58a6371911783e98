package resolve

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

const (
	defaultRefresh = 30 * time.Second
	// minTTL keeps a TTL of zero from becoming a busy loop; it is also the wait after a failure.
	minTTL = time.Second
)

// question is what a watcher keeps asking.
type question struct {
	host    string
	options table.DNS
}

// watcher keeps the addresses of one name.
type watcher struct {
	stop      context.CancelFunc
	answered  chan struct{} // closed after the first look-up, whatever its result
	addresses atomic.Pointer[[]netip.Addr]
}

func (r *Resolver) watch(q question) *watcher {
	ctx, stop := context.WithCancel(context.Background())
	w := &watcher{stop: stop, answered: make(chan struct{})}
	w.addresses.Store(new([]netip.Addr))
	go func() {
		for first, failing := true, false; ctx.Err() == nil; first = false {
			changed, wait, err := w.refresh(ctx, q, r.config.Servers)
			if err != nil && !failing && ctx.Err() == nil {
				r.config.Log.Warn("cannot resolve a backend; keeping its last addresses", "name", q.host, "error", err)
			}
			failing = err != nil
			if first {
				close(w.answered)
			}
			if changed {
				r.reapply()
			}
			select {
			case <-ctx.Done():
			case <-time.After(wait):
			}
		}
	}()
	return w
}

func (w *watcher) refresh(ctx context.Context, q question, servers []netip.AddrPort) (changed bool, next time.Duration, err error) {
	next = cmp.Or(q.options.Refresh, defaultRefresh)
	found, err := lookup(ctx, q.host, cmp.Or(q.options.Family, table.IPv4Preferred), servers)
	if err != nil {
		return false, min(next, minTTL), err
	}
	if found.ttl > 0 && !q.options.IgnoreTTL {
		next = found.ttl
	}
	slices.SortFunc(found.addresses, netip.Addr.Compare)
	return !slices.Equal(found.addresses, *w.addresses.Swap(&found.addresses)), next, nil
}
