package lab

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"
)

// GapInterval is the time between a GapMeter's probes.
const GapInterval = 10 * time.Millisecond

// GapMeter sends one UDP flow to a server that answers every packet, and times the silences.
type GapMeter struct {
	conn net.Conn

	mu      sync.Mutex
	last    time.Time
	longest time.Duration
	answers int
}

// StartGapMeter probes until Close.
func StartGapMeter(ctx context.Context, from Netns, to netip.AddrPort) (*GapMeter, error) {
	conn, err := from.DialContext(ctx, "udp", to.String())
	if err != nil {
		return nil, err
	}
	m := &GapMeter{conn: conn}
	go func() {
		for range time.Tick(GapInterval) {
			if _, err := conn.Write([]byte("probe\n")); errors.Is(err, net.ErrClosed) {
				return
			}
		}
	}()
	go m.listen()
	return m, nil
}

func (m *GapMeter) listen() {
	for buffer := make([]byte, 256); ; {
		if _, err := m.conn.Read(buffer); errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			continue
		}
		m.mu.Lock()
		now := time.Now()
		if !m.last.IsZero() {
			m.longest = max(m.longest, now.Sub(m.last))
		}
		m.last = now
		m.answers++
		m.mu.Unlock()
	}
}

// Longest waits for a further second's worth of answers. It returns the longest
// time between two answers since the previous call.
func (m *GapMeter) Longest(ctx context.Context) (time.Duration, error) {
	m.mu.Lock()
	m.answers = 0
	m.mu.Unlock()
	for ticks := time.Tick(GapInterval); ; {
		select {
		case <-ctx.Done():
			return 0, errors.Join(errors.New("the probes are not answered"), ctx.Err())
		case <-ticks:
		}
		m.mu.Lock()
		longest, done := m.longest, m.answers >= int(time.Second/GapInterval)
		if done {
			m.longest = 0
		}
		m.mu.Unlock()
		if done {
			return longest, nil
		}
	}
}

// Close stops the probes.
func (m *GapMeter) Close() error { return m.conn.Close() }
