package conntrack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Table writes to a network namespace's table. It is not safe for concurrent use.
type Table struct {
	socket  *socket
	request request
}

// batchSize is how many requests go into one datagram. All of their answers fit the read buffer.
const batchSize = 64

// OpenTable opens the table for writing.
func OpenTable(ns netns.NsHandle) (*Table, error) {
	s, err := openSocket(ns, 0, 1<<20)
	return &Table{socket: s}, err
}

// Close releases the socket.
func (t *Table) Close() error { return t.socket.conn.Close() }

// Lifetimes are how long written entries last without a packet.
type Lifetimes struct{ TCP, UDP time.Duration }

func (l Lifetimes) of(e Entry) uint32 {
	if e.Protocol == unix.IPPROTO_TCP {
		return uint32(l.TCP.Seconds())
	}
	return uint32(l.UDP.Seconds())
}

// Put makes the table have these TCP and UDP entries, open and with their Mark, in place of any that clash with them.
// They translate as their tuples show. Assured counts only for an entry that is new.
func (t *Table) Put(entries []Entry, lifetimes Lifetimes) error {
	create := func(r *request, e Entry) { r.create(e, lifetimes.of(e)) }
	clashing, err := t.exchange(entries, create, unix.EEXIST, nil)
	if len(clashing) == 0 {
		return err
	}
	var renew []Entry
	same := map[Entry]bool{}
	_, findErr := t.exchange(clashing, (*request).get, unix.ENOENT, func(want, have Entry) {
		if have.Original == want.Original && have.Reply == want.Reply && have.Open() {
			same[want] = true
			if have.tcpState <= tcpEstablished { // one that is closing keeps its short timeout
				renew = append(renew, want)
			}
		}
	})
	_, renewErr := t.exchange(renew, func(r *request, e Entry) { r.renew(e, lifetimes.of(e)) }, unix.ENOENT, nil)
	clashing = slices.DeleteFunc(clashing, func(e Entry) bool { return same[e] })
	_, deleteErr := t.exchange(clashing, (*request).deleteOriginal, unix.ENOENT, nil)
	deleteErr = errors.Join(deleteErr, t.Delete(clashing))
	_, createErr := t.exchange(clashing, create, unix.EEXIST, nil)
	return errors.Join(err, findErr, renewErr, deleteErr, createErr)
}

// Delete removes the entries that have these ones' Reply tuples, if there are any.
func (t *Table) Delete(entries []Entry) error {
	_, err := t.exchange(entries, (*request).deleteReply, unix.ENOENT, nil)
	return err
}

// exchange sends a request for each entry, and returns the entries that got the expected error.
// No request asks for an acknowledgement: the kernel has acted on all, and queued its answers, by the time that the write returns.
func (t *Table) exchange(
	entries []Entry, ask func(*request, Entry), expected unix.Errno, found func(asked, have Entry),
) (refused []Entry, err error) {
	var unexpected error
	for batch := range slices.Chunk(entries, batchSize) {
		t.request = request{data: t.request.data[:0]}
		for _, e := range batch {
			ask(&t.request, e)
		}
		var writeErr error
		err := t.socket.raw.Control(func(fd uintptr) { _, writeErr = unix.Write(int(fd), t.request.data) })
		err = errors.Join(err, writeErr, t.socket.drain(false, batchSize, func(m message) {
			if m.kind != unix.NLMSG_ERROR {
				found(batch[m.sequence], m.entry())
			} else if errno := unix.Errno(-int32(binary.NativeEndian.Uint32(m.body))); errno == expected {
				refused = append(refused, batch[m.sequence])
			} else {
				unexpected = fmt.Errorf("write conntrack: %w", errno)
			}
		}))
		if err != nil {
			return nil, fmt.Errorf("write conntrack: %w", err)
		}
	}
	return refused, unexpected
}
