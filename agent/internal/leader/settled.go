package leader

import (
	"slices"

	"go4.org/netipx"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/problem"
)

// statusInputs is all that an object's status is made from. It is not worked out again until one of these changes.
type statusInputs struct {
	object kube.Object
	// version is that of the Model which last changed what the object means.
	version  int
	problems problem.List
	held     *netipx.IPSet
	// nodes are those that the status names.
	nodes []string
}

// takeUp reports whether an object needs this round's attention, and notes that it has had it.
// The write queue retries a failed write, and one that meets a conflict is followed by a new object.
func (r *statusReport) takeUp(in statusInputs) bool {
	// What is worked out while OVN is away will change when it is back.
	if r.applyErr != nil {
		return true
	}
	uid := in.object.GetUID()
	last := r.settled[uid]
	r.stillSettled[uid] = in
	return last.object != in.object || last.version != in.version || last.held != in.held ||
		!slices.Equal(last.problems, in.problems) || !slices.Equal(last.nodes, in.nodes)
}
