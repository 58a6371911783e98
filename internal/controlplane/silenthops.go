package controlplane

import "net/netip"

// SetSilentHops withdraws the routes through next hops whose BFD session is down. The map is keyed by Vpc.
func (t *Term) SetSilentHops(hops map[string][]netip.Addr) {
	t.silentHops.Store(&hops)
	t.Wake()
}

// SilentHops returns what SetSilentHops was last given.
func (t *Term) SilentHops() map[string][]netip.Addr {
	if hops := t.silentHops.Load(); hops != nil {
		return *hops
	}
	return nil
}
