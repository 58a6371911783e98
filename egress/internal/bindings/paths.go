package bindings

import (
	"sync"
	"time"

	"github.com/weftnet/weft/egress/internal/failover"
)

// paths chooses each peer's interface. The external one passes through neither Open vSwitch nor a tunnel,
// but a network may filter these frames, so it is used only while they are seen to cross it.
type paths struct {
	mu      sync.Mutex
	outside map[failover.ID]time.Time
}

func (p *paths) heardOutside(peer failover.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.outside == nil {
		p.outside = map[failover.ID]time.Time{}
	}
	p.outside[peer] = time.Now()
}

func (p *paths) to(peer failover.ID) failover.Interface {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.outside[peer]) < 2*keepAlive {
		return failover.External
	}
	return failover.Internal
}
