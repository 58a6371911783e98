package stage

import (
	"net/http"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
)

// Fault delays one fraction of requests, and then aborts another.
type Fault struct {
	Delay         time.Duration
	DelayFraction float64

	AbortFraction float64
	Status        int
	GRPCStatus    *int32 // if set, Status is 200
}

// Build implements table.Stage.
func (f *Fault) Build(_ *state.Lease, next message.Handler) message.Handler {
	return message.HandlerFunc(func(req *message.Request) *message.Response {
		if chance(f.DelayFraction) {
			select {
			case <-time.After(f.Delay):
			case <-req.Context().Done():
				return message.Reply(http.StatusServiceUnavailable, message.ClientGone, "")
			}
		}
		if !chance(f.AbortFraction) {
			return next.Serve(req)
		}
		resp := message.Reply(f.Status, faultInjected, "fault filter abort")
		if f.GRPCStatus != nil {
			resp.Header.SetInt("grpc-status", int64(*f.GRPCStatus))
		}
		return resp
	})
}
