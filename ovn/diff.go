package ovn

import (
	"cmp"
	"maps"
	"slices"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/internal/ovsconn"
	"github.com/weftnet/weft/ovn/northbound"
)

// diff works out the operations that turn one connection's stored rows into
// the wanted ones. It compares only the rows that changed on either side, and their parents.
type diff struct {
	conn   *ovsconn.Conn
	wanted *wantedRows
	stored *storedRows

	// unsure holds the rows that may be wrong. One leaves only when a comparison finds it right.
	unsure idSet
	// live holds the wanted rows that the database can keep, and refused those whose names are taken.
	live, refused idSet

	// held has the objects whose rows stay as they are, because OVN rejects a change to them.
	held map[string]*hold
}

func newDiff(conn *ovsconn.Conn, wanted *wantedRows) *diff {
	d := &diff{
		conn: conn, wanted: wanted, stored: newStoredRows(conn),
		unsure: idSet{}, live: idSet{}, refused: idSet{}, held: map[string]*hold{},
	}
	for id := range wanted.rows {
		d.unsure.add(id)
	}
	return d
}

func (d *diff) compare() *transaction {
	d.stored.refresh(d.unsure)
	for _, id := range slices.Collect(maps.Keys(d.unsure)) {
		d.settle(id)
	}
	for _, id := range slices.Collect(maps.Keys(d.unsure)) {
		for _, column := range d.wanted.parents[id] {
			d.unsure.add(column.parentID())
		}
	}

	t := &transaction{diff: d, objects: map[string]bool{}, newNames: map[northbound.ID]string{}, newKeys: d.newTunnelKeys()}
	wrong := idSet{}
	for id := range d.unsure {
		before := len(t.ops)
		t.correct(id)
		if len(t.ops) > before {
			wrong.add(id)
		}
	}
	d.unsure = wrong
	return t
}

// settle decides whether a row is live, and if that changed, whether its children are.
func (d *diff) settle(id northbound.ID) {
	d.unsure.add(id)
	d.stored.forgetDeleted(id, d.unsure)
	delete(d.refused, id)
	if len(d.wanted.rows[id]) > 0 && d.stored.nameTaken(id) {
		d.refused.add(id)
	}
	_, was := d.live[id]
	if d.keepable(id) == was {
		return
	}
	delete(d.live, id)
	if !was {
		d.live.add(id)
	}
	for _, relation := range id.Table.Relations {
		if column := (reference{relation, id.Key}); relation.Owning {
			for key := range d.wanted.members[column] {
				d.settle(column.childID(key))
			}
		}
	}
}

// keepable reports whether a chain of owners ties a wanted row to a root. The database would discard any other.
func (d *diff) keepable(id northbound.ID) bool {
	if len(d.wanted.rows[id]) == 0 || d.stored.nameTaken(id) {
		return false
	}
	if len(d.stored.owned[id]) == 0 && len(d.held) > 0 && (d.holdsBack(d.wanted.row(id), id) || d.lacksItsGroup(id)) {
		return false
	}
	return id.Table.Root || slices.ContainsFunc(d.wanted.parents[id], func(column reference) bool {
		return column.relation.Owning && d.keepable(column.parentID())
	})
}

func (d *diff) problems() (problems problem.List) {
	byName := func(a, b northbound.ID) int {
		return cmp.Or(cmp.Compare(a.Table.Name, b.Table.Name), cmp.Compare(a.Key, b.Key))
	}
	for _, id := range slices.SortedFunc(maps.Keys(d.refused), byName) {
		for _, row := range d.wanted.rows[id] {
			problems.For(row.Object).Invalid("", "NameInUse",
				"OVN already has a %s named %q that Weft does not own; remove that row or rename this object", id.Table.Name, id.Key)
		}
	}
	for _, object := range slices.Sorted(maps.Keys(d.held)) {
		problems = append(problems, d.held[object].problems(object, d)...)
	}
	return problems
}
