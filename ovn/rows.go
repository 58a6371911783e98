package ovn

import "github.com/weftnet/weft/ovn/internal/ovsconn"

// rowsOf returns a table's rows by UUID.
func rowsOf[T any](conn *ovsconn.Conn, table string) map[string]*T {
	rows := map[string]*T{}
	for uuid, row := range conn.Rows(table) {
		if typed, ok := row.(*T); ok {
			rows[uuid] = typed
		}
	}
	return rows
}
