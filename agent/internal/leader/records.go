package leader

import (
	"iter"
	"maps"

	"github.com/weftnet/weft/internal/network"
)

// Record implements controlplane.Addresses, as do the methods below.
func (a *addresses) Record(name string) *network.Record { return a.store.published[name] }

func (a *addresses) Records() iter.Seq[*network.Record] { return maps.Values(a.store.published) }

func (a *addresses) RecordsVersion() int { return a.store.version }

func (a *addresses) Refusal(claim string) error {
	return a.refused[holderKey{holder: network.HolderClaim, name: claim}]
}
