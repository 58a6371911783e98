// Package typed gives the rows that an OVSDB connection has cached their Go types. It does no I/O.
package typed

import "github.com/weftnet/weft/ovn/internal/ovsconn"

// Rows returns a table's rows by UUID. Row must be the model with which the table is monitored.
func Rows[Row any](conn *ovsconn.Conn, table string) map[string]*Row {
	rows := map[string]*Row{}
	for uuid, cached := range conn.Rows(table) {
		if row, ok := cached.(*Row); ok {
			rows[uuid] = row
		}
	}
	return rows
}
