package trace

// noteCaps names the caps that the packet passes: its gateway's, and those of this node's pods.
func (tr *traceRun) noteCaps() {
	for _, w := range tr.walks {
		for _, p := range []*port{w.from, w.receiver} {
			if g, _ := tr.replicaAt(p); g != nil && g.Bandwidth.Any() {
				tr.note("each replica of %s is capped: %v", describe(p), g.Bandwidth)
			} else if caps := tr.Datapath.Bandwidth(p.Name); caps.Any() {
				tr.note("%s is capped: %v", describe(p), caps)
			}
		}
	}
}
