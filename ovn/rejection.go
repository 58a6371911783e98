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
// Other objects' changes go ahead, and so do references to its existing rows.

// holdTime is how long a rejected object waits for another try, unless its rows change first.
const holdTime = 30 * time.Second

// hold is the state of one object whose changes are held back.
type hold struct {
	cause error
	until time.Time
	// rows are those to compare again when the hold ends.
	rows idSet
}

// holdsBack reports whether row's object is held, and if so notes id for when the hold ends.
func (d *diff) holdsBack(row *northbound.Row, id northbound.ID) bool {
	if len(d.held) == 0 {
		return false
	}
	h := d.held[row.Object.String()]
	if h != nil {
		h.rows.add(id)
	}
	return h != nil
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
		case time.Now().Before(h.until):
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
			a.diff.held[objects[count-1]] = &hold{cause: err, until: time.Now().Add(holdTime), rows: idSet{}}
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
