package ovn

import (
	"slices"

	"github.com/weftnet/weft/ovn/northbound"
)

// idSet holds rows' identities.
type idSet map[northbound.ID]struct{}

func (s idSet) add(id northbound.ID) { s[id] = struct{}{} }

// reference is one column of one parent row.
type reference struct {
	relation *northbound.Relation
	parent   string
}

func (r reference) parentID() northbound.ID {
	return northbound.ID{Table: r.relation.Parent, Key: r.parent}
}

func (r reference) childID(key string) northbound.ID {
	return northbound.ID{Table: r.relation.Child, Key: key}
}

// wantedRows indexes the latest Units. A Unit never changes, so only those that come and go are read.
type wantedRows struct {
	units map[*northbound.Unit]*placement
	round int
	// rows holds every Unit's version of a row.
	rows map[northbound.ID][]offer
	// members counts the links to each child of a column, and holders lists those columns for a child.
	members map[reference]map[string]int
	holders map[northbound.ID][]reference
}

// placement is a Unit's position in the list of the last round that had it.
type placement struct{ round, position int }

type offer struct {
	row  *northbound.Row
	unit *placement
}

func newWantedRows() *wantedRows {
	return &wantedRows{
		units: map[*northbound.Unit]*placement{}, rows: map[northbound.ID][]offer{},
		members: map[reference]map[string]int{}, holders: map[northbound.ID][]reference{},
	}
}

// replace follows a new list, and adds the rows that this touches to changed.
func (w *wantedRows) replace(units []*northbound.Unit, changed idSet) {
	w.round++
	for i, u := range units {
		at := w.units[u]
		if at == nil {
			at = new(placement)
			w.add(u, at, changed)
		}
		*at = placement{w.round, i}
	}
	for u, at := range w.units {
		if at.round != w.round {
			w.remove(u, at, changed)
		}
	}
}

func (w *wantedRows) add(u *northbound.Unit, at *placement, changed idSet) {
	w.units[u] = at
	for i := range u.Rows {
		row := &u.Rows[i]
		w.rows[row.ID] = append(w.rows[row.ID], offer{row, at})
		changed.add(row.ID)
	}
	for _, link := range u.Links {
		column := reference{link.Relation, link.Parent}
		if w.members[column] == nil {
			w.members[column] = map[string]int{}
		}
		w.members[column][link.Child]++
		if w.members[column][link.Child] == 1 {
			child := column.childID(link.Child)
			w.holders[child] = append(w.holders[child], column)
			changed.add(child)
		}
	}
}

func (w *wantedRows) remove(u *northbound.Unit, at *placement, changed idSet) {
	delete(w.units, u)
	for _, row := range u.Rows {
		dropFrom(w.rows, row.ID, func(o offer) bool { return o.unit == at })
		changed.add(row.ID)
	}
	for _, link := range u.Links {
		column := reference{link.Relation, link.Parent}
		members := w.members[column]
		members[link.Child]--
		if members[link.Child] > 0 {
			continue
		}
		delete(members, link.Child)
		if len(members) == 0 {
			delete(w.members, column)
		}
		child := column.childID(link.Child)
		dropFrom(w.holders, child, func(r reference) bool { return r == column })
		changed.add(child)
		changed.add(column.parentID())
	}
}

// row returns the version of the earliest Unit that has one, or nil.
func (w *wantedRows) row(id northbound.ID) *northbound.Row {
	offers := w.rows[id]
	if len(offers) == 0 {
		return nil
	}
	return slices.MinFunc(offers, func(a, b offer) int { return a.unit.position - b.unit.position }).row
}

// dropFrom deletes from one of a map's lists, and then the list if it is empty.
func dropFrom[V any](lists map[northbound.ID][]V, id northbound.ID, drop func(V) bool) {
	lists[id] = slices.DeleteFunc(lists[id], drop)
	if len(lists[id]) == 0 {
		delete(lists, id)
	}
}
