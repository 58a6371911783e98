package ovn

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/ovn-org/libovsdb/model"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/internal/ovsconn"
	"github.com/weftnet/weft/ovn/northbound"
)

// storedRow says whose a row of the database is. Its columns stay in the connection's cache.
type storedRow struct {
	uuid string
	// id holds the row's key if Weft owns it, and else its name, if it has one.
	id    northbound.ID
	owned bool
	// object is what the row was made from.
	object string
	// tunnelKey is empty if the row asks for none.
	tunnelKey string
}

func (r *storedRow) inCache() ovsconn.RowID {
	return ovsconn.RowID{Table: r.id.Table.Name, UUID: r.uuid}
}

func readRow(table *northbound.Table, uuid string, cached model.Model) *storedRow {
	value := reflect.ValueOf(cached).Elem()
	tags := stringMap(table.Field(value, northbound.ColumnExternalIDs))
	r := &storedRow{uuid: uuid, id: northbound.ID{Table: table, Key: tags[northbound.KeyID]}, object: tags[northbound.KeyObject]}
	r.owned = r.id.Key != ""
	if !r.owned && table.Named() {
		r.id.Key = table.Field(value, northbound.ColumnName).String()
	}
	if column, ok := tunnelKeyColumns[table]; ok {
		r.tunnelKey = stringMap(table.Field(value, column))[optionTunnelKey]
	}
	return r
}

// storedRows indexes a connection's cache.
type storedRows struct {
	conn   *ovsconn.Conn
	byUUID map[*northbound.Table]map[string]*storedRow
	// owned lists the rows with each key by UUID, those with a tunnel key ahead. The first is the one that stays.
	owned   map[northbound.ID][]*storedRow
	foreign map[northbound.ID][]*storedRow
	// unpinned holds Weft's routers and switches that ask for no tunnel key, by UUID.
	unpinned map[string]*northbound.Table
	// sets is built on demand, and dropped when one of them changes.
	sets *network.Sets
}

func newStoredRows(conn *ovsconn.Conn) *storedRows {
	s := &storedRows{
		conn:     conn,
		byUUID:   map[*northbound.Table]map[string]*storedRow{},
		owned:    map[northbound.ID][]*storedRow{},
		foreign:  map[northbound.ID][]*storedRow{},
		unpinned: map[string]*northbound.Table{},
	}
	for _, table := range northbound.Tables {
		s.byUUID[table] = map[string]*storedRow{}
	}
	return s
}

// refresh adds the rows that have changed to changed, which already holds those that were just written.
func (s *storedRows) refresh(changed idSet) {
	forged := false
	read := func(table *northbound.Table, uuid string, cached model.Model) {
		forged = s.update(table, uuid, cached, changed) || forged
	}
	rows, everything := s.conn.Changes()
	for _, table := range northbound.Tables {
		for _, row := range rows {
			if row.Table == table.Name {
				read(table, row.UUID, s.conn.Row(row))
			}
		}
		if !everything {
			continue
		}
		cached := s.conn.Rows(table.Name)
		for uuid := range s.byUUID[table] {
			if cached[uuid] == nil {
				read(table, uuid, nil)
			}
		}
		for uuid, row := range cached {
			read(table, uuid, row)
		}
	}
	if forged {
		// Any row may be holding the forged one.
		for id := range s.owned {
			changed.add(id)
		}
	}
}

// update follows one row, where cached is nil if it has gone. It reports whether someone else made it look like Weft's.
func (s *storedRows) update(table *northbound.Table, uuid string, cached model.Model, changed idSet) (forged bool) {
	before := s.byUUID[table][uuid]
	if before != nil {
		s.forget(before, changed)
	}
	if cached == nil {
		return false
	}
	after := readRow(table, uuid, cached)
	if before == nil {
		_, expected := changed[after.id]
		forged = !expected || len(s.owned[after.id]) > 0
	} else {
		forged = !before.owned || before.id != after.id
	}
	s.learn(after, changed)
	return forged && after.owned
}

// forgetDeleted drops the rows with a key that the cache has lost, before the news of that arrives.
func (s *storedRows) forgetDeleted(id northbound.ID, changed idSet) {
	for _, row := range slices.Clone(s.owned[id]) {
		if !s.conn.Has(row.inCache()) {
			s.forget(row, changed)
		}
	}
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
	if row.owned && row.tunnelKey == "" && tunnelKeyColumns[row.id.Table] != "" {
		s.unpinned[row.uuid] = row.id.Table
	}
	lists := s.listsOf(row)
	lists[row.id] = append(lists[row.id], row)
	slices.SortFunc(lists[row.id], func(a, b *storedRow) int {
		return cmp.Or(strings.Compare(b.tunnelKey, a.tunnelKey), strings.Compare(a.uuid, b.uuid))
	})
	s.touch(row, changed)
}

func (s *storedRows) forget(row *storedRow, changed idSet) {
	delete(s.byUUID[row.id.Table], row.uuid)
	if row.id.Key == "" {
		return
	}
	delete(s.unpinned, row.uuid)
	dropFrom(s.listsOf(row), row.id, func(r *storedRow) bool { return r == row })
	s.touch(row, changed)
}

func (s *storedRows) touch(row *storedRow, changed idSet) {
	changed.add(row.id)
	if table := row.id.Table; !row.owned && (table == northbound.AddressSets || table == northbound.PortGroups) {
		s.sets = nil
	}
}

// nameTaken reports whether another owner has a row's name, and Weft has no such row yet.
func (s *storedRows) nameTaken(id northbound.ID) bool {
	return len(s.foreign[id]) > 0 && len(s.owned[id]) == 0
}

// foreignSets is the same pointer until one of them changes.
func (s *storedRows) foreignSets() *network.Sets {
	if s.sets != nil {
		return s.sets
	}
	s.sets = &network.Sets{Addresses: map[string][]string{}}
	for id, rows := range s.foreign {
		if id.Table == northbound.PortGroups {
			s.sets.PortGroups = append(s.sets.PortGroups, id.Key)
		}
		if id.Table != northbound.AddressSets {
			continue
		}
		if set, ok := s.conn.Row(rows[0].inCache()).(*northbound.AddressSet); ok {
			s.sets.Addresses[set.Name] = set.Addresses
		}
	}
	slices.Sort(s.sets.PortGroups)
	return s.sets
}
