package ipam

import "time"

// While this many tenants wait for the API server, as when a cluster starts, new Records are published in batches.
// Each would otherwise make a transaction, and ovn-northd's work on those would slow the writes that all are waiting for.
const (
	busyTenants   = 16
	batchInterval = 2 * time.Second
)

// batch holds the names of stored allocations that wait to be published together. One is true once its wait is over.
type batch struct {
	names  map[string]bool
	sender *time.Timer
}

// awaitsBatch reports whether an allocation's publication is put off. Its Rule then runs again.
// ready says that it is stored and not yet published.
func (m *Manager) awaitsBatch(name string, ready bool) bool {
	due := m.batch.names[name]
	delete(m.batch.names, name)
	if !ready || due || m.term.TenantsWaiting() < busyTenants {
		return false
	}
	m.batch.names[name] = false
	if m.batch.sender == nil {
		m.batch.sender = time.AfterFunc(batchInterval, func() { m.term.Post(m.sendBatch) })
	}
	return true
}

func (m *Manager) sendBatch() {
	m.batch.sender = nil
	for name := range m.batch.names {
		m.batch.names[name] = true
		m.stores.Mark(name)
	}
}
