// Package logqueue keeps a log whose reader is slow, or gone, from holding up the proxy.
//
// It touches only the writer that it is given.
package logqueue

import (
	"bytes"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Limit is how many bytes may wait. As many again may be in the write that is under way.
	Limit = 4 << 20
	// gather is how long lines are collected for one write.
	gather = 5 * time.Millisecond
)

// Writer takes whole lines, and never blocks or fails. It is safe for concurrent use.
type Writer struct {
	dst     io.Writer
	dropped atomic.Uint64

	mu      sync.Mutex
	waiting []byte
	idle    chan struct{} // not nil while lines wait or are being written, and closed afterwards
}

// New returns a Writer on dst.
func New(dst io.Writer) *Writer { return &Writer{dst: dst} }

// Dropped returns how many lines have found the queue full, or have met an error.
func (w *Writer) Dropped() uint64 { return w.dropped.Load() }

func (w *Writer) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting)+len(line) > Limit {
		w.dropped.Add(1)
		return len(line), nil
	}
	w.waiting = append(w.waiting, line...)
	if w.idle == nil {
		w.idle = make(chan struct{})
		go w.drain()
	}
	return len(line), nil
}

func (w *Writer) drain() {
	var batch []byte
	for {
		time.Sleep(gather)
		batch = w.swap(batch[:0])
		if batch == nil {
			return
		}
		if n, err := w.dst.Write(batch); err != nil {
			w.dropped.Add(uint64(bytes.Count(batch[max(n, 0):], []byte("\n"))))
		}
	}
}

// swap returns the lines that wait, or nil once the Writer is idle.
func (w *Writer) swap(spare []byte) (batch []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) == 0 {
		close(w.idle)
		w.waiting, w.idle = nil, nil
		return nil
	}
	batch, w.waiting = w.waiting, spare
	return batch
}

// Flush waits for the lines so far to be written, but no longer than limit.
func (w *Writer) Flush(limit time.Duration) {
	w.mu.Lock()
	idle := w.idle
	w.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(limit):
		}
	}
}
