package ovn

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/internal/ovsconn"
	"github.com/weftnet/weft/ovn/northbound"
)

// One row that OVN rejects fails a whole transaction. The Applier then finds the object that the row
// was made from, and holds back all of that object's changes: half of them might open what it closes.
// Other objects' changes go ahead. Its existing port groups and address sets go on following pods, and a pod
// that would be in one of its port groups that does not exist yet gets no port.

// A rejected object gets another try after holdTime, or after shortHoldTime if its Units have changed.
const (
	holdTime      = 30 * time.Second
	shortHoldTime = time.Second
)

// hold is the state of one object whose changes are held back.
type hold struct {
	cause error
	since time.Time
	// edited is set once one of the object's Units has come or gone.
	edited bool
	// rows are those to compare again when the hold ends.
	rows idSet
}

// holdsBack reports whether row's object is held, and if so notes id for when the hold ends.
func (d *diff) holdsBack(row *northbound.Row, id northbound.ID) bool {
	h := d.held[row.Object.String()]
	if h != nil {
		h.rows.add(id)
	}
	return h != nil
}

// lacksItsGroup reports whether a held object has yet to get a port group that a port should be in.
func (d *diff) lacksItsGroup(port northbound.ID) bool {
	return slices.ContainsFunc(d.wanted.parents[port], func(column reference) bool {
		group := d.wanted.row(column.parentID())
		return column.relation == northbound.GroupHasPort && group != nil && len(d.stored.owned[group.ID]) == 0 && d.holdsBack(group, port)
	})
}

// problems describes the hold, for its object and for the pods that wait for it.
func (h *hold) problems(object string, d *diff) (problems problem.List) {
	ref := problem.ParseRef(object)
	problems.For(ref).Invalid("", northbound.ReasonRejected,
		"OVN keeps this object's earlier rows, since the change was %v; undo the last edit, or report this", h.cause)
	for id := range h.rows {
		if row := d.wanted.row(id); row != nil && row.Object.Kind == "Pod" && row.Object != ref && len(d.stored.owned[id]) == 0 {
			problems.For(row.Object).Unresolved("", northbound.ReasonRejected,
				"its port waits for the rows of %s; see that object's Events", ref)
		}
	}
	return problems
}

// noteEdit shortens an object's hold. It does not end it, since each try costs every tenant some transactions.
func (a *Applier) noteEdit(object string) {
	if h := a.diff.held[object]; h != nil && !h.edited {
		h.edited = true
		time.AfterFunc(time.Until(h.due()), a.cfg.Changed)
	}
}

func (h *hold) due() time.Time {
	if h.edited {
		return h.since.Add(shortHoldTime)
	}
	return h.since.Add(holdTime)
}

func (d *diff) release(object string) {
	if h := d.held[object]; h != nil {
		maps.Copy(d.unsure, h.rows)
		delete(d.held, object)
	}
}

// releaseOneDue gives one object another try, so that many rejected ones cost a pass no more than one does.
func (a *Applier) releaseOneDue() {
	released := false
	for object, h := range a.diff.held {
		switch {
		case time.Now().Before(h.due()):
		case released:
			a.cfg.Changed()
			return
		default:
			a.diff.release(object)
			released = true
		}
	}
}

// holdRejected finds the first of a rejected transaction's objects that OVN will not take, and holds it back.
// It searches by halves, and commits the changes of the objects before that one on its way.
func (a *Applier) holdRejected(ctx context.Context, rejected *transaction) error {
	objects := slices.SortedFunc(maps.Keys(rejected.objects), func(x, y string) int {
		return cmp.Or(cmp.Compare(commitOrder(x), commitOrder(y)), cmp.Compare(x, y))
	})
	// These count the objects in the longest list that OVN took, and in the shortest that it did not.
	passed, failed := -1, len(objects)
	for passed < failed {
		count := (passed + failed + 1) / 2
		err := a.commitWithout(ctx, objects[count:])
		switch {
		case err == nil:
			passed = count
		case !errors.Is(err, ovsconn.ErrRejected) || count == 0:
			return err
		case count > passed+1:
			failed = count
		default:
			a.diff.held[objects[count-1]] = &hold{cause: err, since: time.Now(), rows: idSet{}}
			time.AfterFunc(holdTime, a.cfg.Changed)
			return nil
		}
	}
	return nil // The rejection came from a race with another writer.
}

// commitOrder puts routers and switches before what hangs off them, and a pod's port after the rules that guard it.
func commitOrder(object string) int {
	switch problem.ParseRef(object).Kind {
	case "Vpc":
		return 0
	case "Subnet":
		return 1
	case "Pod":
		return 3
	default:
		return 2
	}
}

func (a *Applier) commitWithout(ctx context.Context, objects []string) error {
	for _, object := range objects {
		a.diff.held[object] = &hold{rows: idSet{}}
	}
	err := a.send(ctx, a.diff.compare())
	for _, object := range objects {
		a.diff.release(object)
	}
	return err
}
