package ovn

import (
	"cmp"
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

// wantedRows indexes the Units that are in force. A Unit never changes, so only those that come and go are read.
type wantedRows struct {
	// rows holds every Unit's version of a row.
	rows map[northbound.ID][]rankedRow
	// members counts the links to each child of a column, and parents lists those columns for a child.
	members map[reference]map[string]int
	parents map[northbound.ID][]reference
}

type rankedRow struct {
	*northbound.Row
	rank int
}

func newWantedRows() *wantedRows {
	return &wantedRows{
		rows:    map[northbound.ID][]rankedRow{},
		members: map[reference]map[string]int{},
		parents: map[northbound.ID][]reference{},
	}
}

// add enters a Unit, and adds the rows that this touches to changed. remove undoes it.
func (w *wantedRows) add(u *northbound.Unit, rank int, changed idSet) {
	for i := range u.Rows {
		row := &u.Rows[i]
		w.rows[row.ID] = append(w.rows[row.ID], rankedRow{row, rank})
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
			w.parents[child] = append(w.parents[child], column)
			changed.add(child)
		}
	}
}

func (w *wantedRows) remove(u *northbound.Unit, changed idSet) {
	for i := range u.Rows {
		row := &u.Rows[i]
		dropFrom(w.rows, row.ID, func(r rankedRow) bool { return r.Row == row })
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
		dropFrom(w.parents, child, func(r reference) bool { return r == column })
		changed.add(child)
		changed.add(column.parentID())
	}
}

// row returns the version with the lowest rank, or nil.
func (w *wantedRows) row(id northbound.ID) *northbound.Row {
	versions := w.rows[id]
	if len(versions) == 0 {
		return nil
	}
	return slices.MinFunc(versions, func(a, b rankedRow) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.Object.String(), b.Object.String()))
	}).Row
}

// dropFrom deletes from one of a map's lists, and then the list if it is empty.
func dropFrom[V any](lists map[northbound.ID][]V, id northbound.ID, drop func(V) bool) {
	lists[id] = slices.DeleteFunc(lists[id], drop)
	if len(lists[id]) == 0 {
		delete(lists, id)
	}
}
