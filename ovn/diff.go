package ovn

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/ovn-org/libovsdb/ovsdb"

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

	// newNames stands in for the UUIDs of the rows that ops insert.
	newNames map[northbound.ID]string
	// newKeys holds the tunnel keys of the routers and switches among them.
	newKeys map[northbound.ID]string
	ops     []ovsdb.Operation
}

func newDiff(conn *ovsconn.Conn) *diff {
	return &diff{conn: conn, wanted: newWantedRows(), stored: newStoredRows(), unsure: idSet{}, live: idSet{}, refused: idSet{}}
}

func (d *diff) compare(units []*northbound.Unit) ([]ovsdb.Operation, error) {
	if forged := d.stored.refresh(d.conn, d.unsure); forged {
		for id := range d.stored.owned {
			d.unsure.add(id)
		}
	}
	d.wanted.replace(units, d.unsure)
	for _, id := range slices.Collect(maps.Keys(d.unsure)) {
		d.settle(id)
	}
	for _, id := range slices.Collect(maps.Keys(d.unsure)) {
		for _, column := range d.wanted.holders[id] {
			d.unsure.add(column.parentID())
		}
	}

	d.newNames, d.newKeys = map[northbound.ID]string{}, d.newTunnelKeys()
	defer func() { d.newNames, d.newKeys, d.ops = nil, nil, nil }()
	wrong := idSet{}
	for id := range d.unsure {
		before := len(d.ops)
		if err := d.correct(id); err != nil {
			return nil, fmt.Errorf("encode %s %q of %s: %w", id.Table.Name, id.Key, d.wanted.row(id).Object, err)
		}
		if len(d.ops) > before {
			wrong.add(id)
		}
	}
	d.unsure = wrong
	return d.ops, nil
}

// settle decides whether a row is live, and if that changed, whether its children are.
func (d *diff) settle(id northbound.ID) {
	d.unsure.add(id)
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
	return id.Table.Root || slices.ContainsFunc(d.wanted.holders[id], func(column reference) bool {
		return column.relation.Owning && d.keepable(column.parentID())
	})
}

func (d *diff) problems() (problems problem.List) {
	byName := func(a, b northbound.ID) int {
		return cmp.Or(cmp.Compare(a.Table.Name, b.Table.Name), cmp.Compare(a.Key, b.Key))
	}
	for _, id := range slices.SortedFunc(maps.Keys(d.refused), byName) {
		for _, o := range d.wanted.rows[id] {
			problems.For(o.row.Object).Invalid("", "NameInUse",
				"OVN already has a %s named %q that Weft does not own; remove that row or rename this object", id.Table.Name, id.Key)
		}
	}
	return problems
}

// correct appends the operations that one row needs.
func (d *diff) correct(id northbound.ID) (err error) {
	surplus := d.stored.owned[id]
	switch _, live := d.live[id]; {
	case !live:
	case len(surplus) == 0:
		err = d.insert(withTunnelKey(d.wanted.row(id), d.newKeys[id]))
	default:
		kept := surplus[0]
		err, surplus = d.update(withTunnelKey(d.wanted.row(id), kept.tunnelKey()), kept), surplus[1:]
	}
	// A row that is not a root goes when its parent lets go of it, and deleting
	// one that a stranger's row still holds would fail the transaction.
	if id.Table.Root {
		for _, row := range surplus {
			d.ops = append(d.ops, ovsdb.Operation{Op: ovsdb.OperationDelete, Table: id.Table.Name, Where: byUUID(row.uuid)})
		}
	}
	return err
}

// uuidOf returns a live row's UUID, or its name within the transaction if it is new.
func (d *diff) uuidOf(id northbound.ID) string {
	if rows := d.stored.owned[id]; len(rows) > 0 {
		return rows[0].uuid
	}
	if d.newNames[id] == "" {
		d.newNames[id] = "new" + strconv.Itoa(len(d.newNames))
	}
	return d.newNames[id]
}

func (d *diff) insert(row *northbound.Row) error {
	columns := ovsdb.Row{}
	for _, column := range row.Table.DataColumns() {
		if err := d.encode(columns, row, column); err != nil {
			return err
		}
	}
	for _, relation := range row.Table.Relations {
		missing, _ := d.referenceChanges(reference{relation, row.Key}, nil)
		columns[relation.Column] = uuidSet(missing)
	}
	d.ops = append(d.ops, ovsdb.Operation{Op: ovsdb.OperationInsert, Table: row.Table.Name, UUIDName: d.uuidOf(row.ID), Row: columns})
	return nil
}

func (d *diff) encode(into ovsdb.Row, row *northbound.Row, column string) (err error) {
	into[column], err = ovsdb.NativeToOvs(d.conn.Column(row.Table.Name, column), row.Table.Field(row.Value, column).Interface())
	return err
}

// update mutates sets and maps rather than replace them, so that a change costs
// what it touches and other owners' references stay.
func (d *diff) update(row *northbound.Row, stored *storedRow) error {
	replaced := ovsdb.Row{}
	var mutations []ovsdb.Mutation
	for _, column := range row.Table.DataColumns() {
		want, have := row.Table.Field(row.Value, column), row.Table.Field(stored.value(), column)
		if want.Kind() == reflect.Map {
			mutations = append(mutations, mapMutations(column, stringMap(want), stringMap(have))...)
		} else if !sameValue(want, have) {
			if err := d.encode(replaced, row, column); err != nil {
				return err
			}
		}
	}
	for _, relation := range row.Table.Relations {
		missing, surplus := d.referenceChanges(reference{relation, row.Key}, stringSet(row.Table.Field(stored.value(), relation.Column)))
		mutations = appendMutation(mutations, relation.Column, ovsdb.MutateOperationDelete, surplus)
		mutations = appendMutation(mutations, relation.Column, ovsdb.MutateOperationInsert, missing)
	}
	if len(replaced) > 0 {
		d.ops = append(d.ops, ovsdb.Operation{Op: ovsdb.OperationUpdate, Table: row.Table.Name, Where: byUUID(stored.uuid), Row: replaced})
	}
	if len(mutations) > 0 {
		d.ops = append(d.ops, ovsdb.Operation{Op: ovsdb.OperationMutate, Table: row.Table.Name, Where: byUUID(stored.uuid), Mutations: mutations})
	}
	return nil
}

// referenceChanges returns the UUIDs that a column lacks, and those of our rows that it should not have.
func (d *diff) referenceChanges(column reference, have []string) (missing, surplus []string) {
	unclaimed := make(map[string]bool, len(have))
	for _, uuid := range have {
		unclaimed[uuid] = true
	}
	for key := range d.wanted.members[column] {
		child := column.childID(key)
		if _, live := d.live[child]; !live {
			continue
		}
		uuid := d.uuidOf(child)
		if !unclaimed[uuid] {
			missing = append(missing, uuid)
		}
		delete(unclaimed, uuid)
	}
	for uuid := range unclaimed {
		if row := d.stored.byUUID[column.relation.Child][uuid]; row != nil && row.owned {
			surplus = append(surplus, uuid)
		}
	}
	return missing, surplus
}
