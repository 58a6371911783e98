package engine

import (
	"context"
	"sync"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

// abortWait is how long closed connections get to unwind before Shutdown returns without them.
const abortWait = time.Second

// clientSet tracks the open client connections of all ports, including ports that have been closed.
type clientSet struct {
	mu      sync.Mutex
	open    map[*netio.Socket]struct{}
	emptied chan struct{} // closed once a drain has nothing left
}

// add returns how many are open, with conn.
func (s *clientSet) add(conn *netio.Socket) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[*netio.Socket]struct{}{}
	}
	s.open[conn] = struct{}{}
	return len(s.open)
}

func (s *clientSet) remove(conn *netio.Socket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, conn)
	if len(s.open) == 0 && s.emptied != nil {
		close(s.emptied)
		s.emptied = nil
	}
}

func (s *clientSet) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.open)
}

// drain waits for the connections to end, and resets those that are left when ctx does.
func (s *clientSet) drain(ctx context.Context) error {
	s.mu.Lock()
	if len(s.open) == 0 {
		s.mu.Unlock()
		return nil
	}
	if s.emptied == nil {
		s.emptied = make(chan struct{})
	}
	emptied := s.emptied
	s.mu.Unlock()

	select {
	case <-emptied:
		return nil
	case <-ctx.Done():
	}
	s.mu.Lock()
	for conn := range s.open {
		conn.Reset()
	}
	s.mu.Unlock()
	select {
	case <-emptied:
	case <-time.After(abortWait):
	}
	return ctx.Err()
}
