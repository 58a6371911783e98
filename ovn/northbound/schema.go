package northbound

import (
	"reflect"
	"slices"
)

// Columns with a fixed meaning in every table that has them.
const (
	ColumnUUID        = "_uuid"
	ColumnName        = "name"
	ColumnExternalIDs = "external_ids"
)

// Table describes a managed table.
type Table struct {
	Name string
	// Type is the row's struct.
	Type reflect.Type
	// Root is false if the database deletes a row that no parent holds.
	Root bool
	// Relations are its columns that refer to other rows.
	Relations   []*Relation
	dataColumns []string
	index       map[string]int
}

// Relation is a column of Parent that holds rows of Child.
type Relation struct {
	Parent *Table
	Column string
	Child  *Table
	// Owning is true if the reference keeps the child alive.
	Owning bool
}

// Tables lists every managed table.
var Tables []*Table

func rootTable[T any](name string) *Table  { return newTable(name, reflect.TypeFor[T](), true) }
func childTable[T any](name string) *Table { return newTable(name, reflect.TypeFor[T](), false) }

func newTable(name string, rowType reflect.Type, root bool) *Table {
	t := &Table{Name: name, Type: rowType, Root: root, index: map[string]int{}}
	for i := range rowType.NumField() {
		column := rowType.Field(i).Tag.Get("ovsdb")
		t.index[column] = i
		if column != ColumnUUID {
			t.dataColumns = append(t.dataColumns, column)
		}
	}
	Tables = append(Tables, t)
	return t
}

func owning(parent *Table, column string, child *Table) *Relation {
	r := referring(parent, column, child)
	r.Owning = true
	return r
}

func referring(parent *Table, column string, child *Table) *Relation {
	r := &Relation{Parent: parent, Column: column, Child: child}
	parent.Relations = append(parent.Relations, r)
	parent.dataColumns = slices.DeleteFunc(parent.dataColumns, func(c string) bool { return c == column })
	return r
}

// Field returns one column of row, a struct of t.Type. It is the zero Value if t has no such column.
func (t *Table) Field(row reflect.Value, column string) reflect.Value {
	i, ok := t.index[column]
	if !ok {
		return reflect.Value{}
	}
	return row.Field(i)
}

// Named reports whether t's rows have names, which are then their keys.
func (t *Table) Named() bool {
	_, ok := t.index[ColumnName]
	return ok
}

// DataColumns returns the columns that a wanted row sets. The list must not be modified.
func (t *Table) DataColumns() []string { return t.dataColumns }
