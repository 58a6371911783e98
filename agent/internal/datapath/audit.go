package datapath

import (
	"context"
	"time"

	"github.com/weftnet/weft/internal/linux/namespaces"
)

// The pause after an audit is auditRest times as long as the audit took, so that large maps cost no more CPU than small ones.
const auditRest = 2000

// audit repairs the eBPF maps and links that others have changed, until ctx ends.
func (d *Datapath) audit(ctx context.Context) {
	pause(ctx, repairInterval)
	for ctx.Err() == nil {
		started := time.Now()
		corrected := 0
		err := namespaces.Do(d.host.ns, func() (err error) {
			corrected, err = d.fast.cache.Repair()
			return err
		})
		if corrected > 0 {
			d.log.Warn("something else had changed eBPF maps or links", "corrected", corrected)
		}
		text := ""
		if err != nil {
			text = "cannot repair the eBPF maps or links: " + err.Error()
		}
		d.warn("audit", text)
		pause(ctx, min(max(repairInterval, auditRest*time.Since(started)), time.Minute))
	}
}
