package loadbalancer

import (
	"context"
	"time"
)

const (
	// The proxy is asked this often, and has this long to answer.
	askEvery = 250 * time.Millisecond
	// It is down after this many questions without an answer. They are counted, not timed, so an agent that stalls blames nobody.
	missedAnswers = 4
	// partingTime is how long an agent that stops waits to see whether its pod's proxy stops too.
	partingTime = 300 * time.Millisecond
)

// proxyState is what is known of the node's proxy.
type proxyState int

const (
	// proxyUnknown keeps the addresses that the node has, and takes none.
	proxyUnknown proxyState = iota
	proxyUp
	proxyDown
)

// WatchProxy has the node hold Gateways' addresses only while ask, which puts a question to its proxy, succeeds.
// It calls changed when Sync would return other addresses, and returns when ctx ends.
func (m *VIPManager) WatchProxy(ctx context.Context, ask func(context.Context) error, changed func()) {
	missed := 0
	for tick := time.Tick(askEvery); ctx.Err() == nil; {
		state := proxyUnknown
		if m.hasGateways() {
			state = judge(ctx, ask, &missed)
		}
		differs := ctx.Err() == nil && m.setProxy(state)
		if differs {
			changed()
		}
		select {
		case <-ctx.Done():
		case <-tick:
		}
	}
}

// judge returns proxyUnknown while answers are missing and the verdict is still open.
func judge(ctx context.Context, ask func(context.Context) error, missed *int) proxyState {
	ctx, cancel := context.WithTimeout(ctx, askEvery)
	defer cancel()
	if err := ask(ctx); err == nil {
		*missed = 0
		return proxyUp
	}
	*missed++
	if *missed >= missedAnswers {
		return proxyDown
	}
	return proxyUnknown
}

func (m *VIPManager) hasGateways() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, v := range m.vips {
		if v.NeedsProxy {
			return true
		}
	}
	return false
}

// setProxy reports whether the routed addresses are affected.
func (m *VIPManager) setProxy(state proxyState) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.proxy = state
	if state == proxyUnknown || m.proxyDown == (state == proxyDown) {
		return false
	}
	m.proxyDown = state == proxyDown
	if m.proxyDown {
		m.log.Warn("the proxy does not answer, so this node gives up its Gateways' addresses")
	} else {
		m.log.Info("the proxy answers again")
	}
	return true
}

// Part gives up the Gateways' addresses if the proxy is stopping with the agent, as when their pod is deleted. Run must have returned.
func (m *VIPManager) Part(ask func(context.Context) error) {
	if !m.hasGateways() || m.Count() == 0 {
		return
	}
	time.Sleep(partingTime)
	missed := missedAnswers / 2
	state := proxyUnknown
	for state == proxyUnknown {
		state = judge(context.Background(), ask, &missed)
	}
	m.setProxy(state)
	m.tick()
}
