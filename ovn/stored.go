package ovn

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/ovn-org/libovsdb/model"

	"github.com/weftnet/weft/ovn/internal/ovsconn"
	"github.com/weftnet/weft/ovn/northbound"
)

// storedRow is a row of the database.
type storedRow struct {
	uuid string
	// id holds the row's key if Weft owns it, and else its name, if it has one.
	id    northbound.ID
	owned bool
	model model.Model
}

func (r *storedRow) value() reflect.Value { return reflect.ValueOf(r.model).Elem() }

func readRow(table *northbound.Table, uuid string, cached model.Model) *storedRow {
	r := &storedRow{uuid: uuid, model: cached}
	r.id = northbound.ID{Table: table, Key: stringMap(table.Field(r.value(), northbound.ColumnExternalIDs))[northbound.KeyID]}
	r.owned = r.id.Key != ""
	if !r.owned && table.Named() {
		r.id.Key = table.Field(r.value(), northbound.ColumnName).String()
	}
	return r
}

// storedRows indexes a connection's cache.
type storedRows struct {
	byUUID map[*northbound.Table]map[string]*storedRow
	// owned lists the rows with each key by UUID, those with a tunnel key ahead. The first is the one that stays.
	owned   map[northbound.ID][]*storedRow
	foreign map[northbound.ID][]*storedRow
	// version is the connection's when the cache was last read, or nil.
	version *uint64
}

func newStoredRows() *storedRows {
	s := &storedRows{byUUID: map[*northbound.Table]map[string]*storedRow{}, owned: map[northbound.ID][]*storedRow{}, foreign: map[northbound.ID][]*storedRow{}}
	for _, table := range northbound.Tables {
		s.byUUID[table] = map[string]*storedRow{}
	}
	return s
}

// refresh adds the rows that have changed to changed, which already holds those that were just written.
// It reports whether someone else has made a row look like Weft's: any row may hold such a one.
//
// It compares pointers, since libovsdb's events trail its cache and can be dropped.
func (s *storedRows) refresh(conn *ovsconn.Conn, changed idSet) (forged bool) {
	version := conn.Version()
	if s.version != nil && *s.version == version {
		return false
	}
	s.version = &version
	for _, table := range northbound.Tables {
		known, cached := s.byUUID[table], conn.Rows(table.Name)
		for uuid, current := range cached {
			before := known[uuid]
			if before != nil && before.model == current {
				continue
			}
			after := readRow(table, uuid, current)
			if before == nil {
				_, expected := changed[after.id]
				forged = forged || after.owned && (!expected || len(s.owned[after.id]) > 0)
			} else {
				forged = forged || after.owned && (!before.owned || before.id != after.id)
				s.forget(before, changed)
			}
			s.learn(after, changed)
		}
		if len(known) == len(cached) {
			continue
		}
		for uuid, row := range known {
			if cached[uuid] == nil {
				s.forget(row, changed)
			}
		}
	}
	return forged
}

func (s *storedRows) listsOf(row *storedRow) map[northbound.ID][]*storedRow {
	if row.owned {
		return s.owned
	}
	return s.foreign
}

func (s *storedRows) learn(row *storedRow, changed idSet) {
	s.byUUID[row.id.Table][row.uuid] = row
	if row.id.Key == "" {
		return
	}
	lists := s.listsOf(row)
	lists[row.id] = append(lists[row.id], row)
	slices.SortFunc(lists[row.id], func(a, b *storedRow) int {
		return cmp.Or(strings.Compare(b.tunnelKey(), a.tunnelKey()), strings.Compare(a.uuid, b.uuid))
	})
	changed.add(row.id)
}

func (s *storedRows) forget(row *storedRow, changed idSet) {
	delete(s.byUUID[row.id.Table], row.uuid)
	if row.id.Key == "" {
		return
	}
	dropFrom(s.listsOf(row), row.id, func(r *storedRow) bool { return r == row })
	changed.add(row.id)
}

// nameTaken reports whether another owner has a row's name, and Weft has no such row yet.
func (s *storedRows) nameTaken(id northbound.ID) bool {
	return len(s.foreign[id]) > 0 && len(s.owned[id]) == 0
}
