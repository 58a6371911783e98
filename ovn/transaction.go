package ovn

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"

	"github.com/ovn-org/libovsdb/ovsdb"

	"github.com/weftnet/weft/ovn/internal/ovsconn"
	"github.com/weftnet/weft/ovn/northbound"
)

// transaction is the result of one comparison.
type transaction struct {
	*diff
	ops []ovsdb.Operation
	// objects holds those whose rows ops insert, change or delete.
	objects map[string]bool
	// invalid is set if a row cannot even be sent.
	invalid error
	// newNames stands in for the UUIDs of the rows that ops insert.
	newNames map[northbound.ID]string
	// newKeys holds the tunnel keys of the routers and switches among them.
	newKeys map[northbound.ID]string
}

// correct appends the operations that one row needs.
func (t *transaction) correct(id northbound.ID) {
	surplus := t.stored.owned[id]
	switch _, live := t.live[id]; {
	case !live:
	case len(surplus) == 0:
		t.insert(withTunnelKey(t.wanted.row(id), t.newKeys[id]))
	default:
		t.update(withTunnelKey(t.wanted.row(id), surplus[0].tunnelKey), surplus[0])
		surplus = surplus[1:]
	}
	// A row that is not a root goes when its parent lets go of it, and deleting
	// one that a stranger's row still holds would fail the transaction.
	if !id.Table.Root {
		return
	}
	for _, row := range surplus {
		if t.mayChange(row.object, id) {
			t.ops = append(t.ops, ovsdb.Operation{Op: ovsdb.OperationDelete, Table: id.Table.Name, Where: byUUID(row.uuid)})
		}
	}
}

// mayChange is asked before an operation on the row id inserts, changes or deletes a row of object.
func (t *transaction) mayChange(object string, id northbound.ID) bool {
	if h := t.held[object]; h != nil {
		h.rows.add(id)
		return false
	}
	t.objects[object] = true
	return true
}

// uuidOf returns a live row's UUID, or its name within the transaction if it is new.
func (t *transaction) uuidOf(id northbound.ID) string {
	if rows := t.stored.owned[id]; len(rows) > 0 {
		return rows[0].uuid
	}
	if t.newNames[id] == "" {
		t.newNames[id] = "new" + strconv.Itoa(len(t.newNames))
	}
	return t.newNames[id]
}

func (t *transaction) insert(row *northbound.Row) {
	t.objects[row.Object.String()] = true
	columns := ovsdb.Row{}
	for _, column := range row.Table.DataColumns() {
		if !isEmpty(row.Table.Field(row.Value, column)) {
			t.encode(columns, row, column)
		}
	}
	for _, relation := range row.Table.Relations {
		missing, _ := t.referenceChanges(reference{relation, row.Key}, nil)
		columns[relation.Column] = uuidSet(missing)
	}
	t.ops = append(t.ops, ovsdb.Operation{Op: ovsdb.OperationInsert, Table: row.Table.Name, UUIDName: t.uuidOf(row.ID), Row: columns})
}

func (t *transaction) encode(into ovsdb.Row, row *northbound.Row, column string) {
	value := row.Table.Field(row.Value, column)
	encoded, err := ovsdb.NativeToOvs(t.conn.Column(row.Table.Name, column), value.Interface())
	if err == nil && hasNUL(value) {
		// ovsdb-server would close the connection.
		err = errors.New("it holds a NUL character")
	}
	if err != nil {
		t.invalid = fmt.Errorf("%w: %s of a %s: %w", ovsconn.ErrRejected, column, row.Table.Name, err)
	}
	into[column] = encoded
}

// update mutates references and maps rather than replace them, so that a change costs
// what it touches and other owners' references stay.
func (t *transaction) update(row *northbound.Row, stored *storedRow) {
	cached := t.conn.Row(stored.inCache())
	if cached == nil {
		return // The news of its deletion is on its way.
	}
	current, replaced := reflect.ValueOf(cached).Elem(), ovsdb.Row{}
	var mutations []ovsdb.Mutation
	for _, column := range row.Table.DataColumns() {
		want, have := row.Table.Field(row.Value, column), row.Table.Field(current, column)
		switch {
		case sameValue(want, have):
		case row.Table == northbound.AddressSets && column == "addresses":
			t.encode(replaced, row, column) // It follows pods even while its object is held.
		case !t.mayChange(row.Object.String(), row.ID):
		case want.Kind() == reflect.Map && !hasNUL(want):
			mutations = append(mutations, mapMutations(column, stringMap(want), stringMap(have))...)
		default:
			t.encode(replaced, row, column)
		}
	}
	for _, relation := range row.Table.Relations {
		missing, surplus := t.referenceChanges(reference{relation, row.Key}, stringSet(row.Table.Field(current, relation.Column)))
		mutations = appendMutation(mutations, relation.Column, ovsdb.MutateOperationDelete, surplus)
		mutations = appendMutation(mutations, relation.Column, ovsdb.MutateOperationInsert, missing)
	}
	table, where := row.Table.Name, byUUID(stored.uuid)
	if len(replaced) > 0 {
		t.ops = append(t.ops, ovsdb.Operation{Op: ovsdb.OperationUpdate, Table: table, Where: where, Row: replaced})
	}
	if len(mutations) > 0 {
		t.ops = append(t.ops, ovsdb.Operation{Op: ovsdb.OperationMutate, Table: table, Where: where, Mutations: mutations})
	}
}

// referenceChanges returns the UUIDs that a column lacks, and those of our rows that it should not have.
func (t *transaction) referenceChanges(column reference, have []string) (missing, surplus []string) {
	unclaimed := make(map[string]bool, len(have))
	for _, uuid := range have {
		unclaimed[uuid] = true
	}
	for key := range t.wanted.members[column] {
		child := column.childID(key)
		if _, live := t.live[child]; !live {
			continue
		}
		uuid := t.uuidOf(child)
		if !unclaimed[uuid] && !t.justDeleted(child) {
			missing = append(missing, uuid)
		}
		delete(unclaimed, uuid)
	}
	for uuid := range unclaimed {
		row := t.stored.byUUID[column.relation.Child][uuid]
		if row == nil || !row.owned {
			continue
		}
		// Letting go of a row that the column owns deletes it.
		if !column.relation.Owning || t.mayChange(row.object, column.parentID()) {
			surplus = append(surplus, uuid)
		}
	}
	return missing, surplus
}

// justDeleted reports whether the cache has lost a stored row, and the news of that is still on its way.
func (t *transaction) justDeleted(id northbound.ID) bool {
	rows := t.stored.owned[id]
	return len(rows) > 0 && !t.conn.Has(rows[0].inCache())
}
