package ovsconn

import (
	"reflect"
	"sync"

	"github.com/ovn-org/libovsdb/model"
)

// maxChanges is half of libovsdb's event buffer. It drops an event only while that is full,
// so more than this many arrive after a loss.
const maxChanges = 32768

// RowID names a row.
type RowID struct{ Table, UUID string }

// changeLog lists the rows that changed since it was last taken.
type changeLog struct {
	mu   sync.Mutex
	rows []RowID
	// count is that of the changes since a reader last had to read everything.
	count int
	// started is false until a reader has read everything once. Nothing is listed for a connection with no such reader.
	started bool
}

func (l *changeLog) add(id RowID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.count++
	if l.started && l.count <= maxChanges {
		l.rows = append(l.rows, id)
	}
}

// Changes returns the rows that came, changed or went since the last call, or else everything: then any row may have.
//
// The rows that a transaction of this Conn inserted are included once it returns. Other changes are included by the
// time that Config.Changed is called for them, which can be later than the cache shows them.
func (c *Conn) Changes() (rows []RowID, everything bool) {
	l := &c.changes
	l.mu.Lock()
	defer l.mu.Unlock()
	rows = l.rows
	l.rows = nil
	if l.started && l.count <= maxChanges {
		return rows, false
	}
	l.started, l.count = true, 0
	return nil, true
}

func uuidOf(row model.Model) string {
	for field, value := range reflect.ValueOf(row).Elem().Fields() {
		if field.Tag.Get("ovsdb") == "_uuid" {
			return value.String()
		}
	}
	return ""
}
