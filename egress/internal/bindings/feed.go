package bindings

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/internal/kube"
)

const (
	// window is how many frames may await their acknowledgement, and resendAfter how long.
	window      = 32
	resendAfter = 100 * time.Millisecond
	// maxRate bounds the records a second that one peer is sent, and maxBacklog those that wait.
	maxRate    = 100_000
	maxBacklog = 16_384
)

// feed is the sending end of a stream.
type feed struct {
	copier *Copier
	peer   failover.ID
	stream uint64
	ctx    context.Context
	cancel context.CancelFunc
	// work wakes transmit, and room and reconsider wake keepDumping.
	work, room, reconsider kube.Trigger

	mu      sync.Mutex
	backlog []record
	// changed is set during a dump, which may have read these connections before they changed.
	changed map[connection]bool
	// overrun is true from a loss of changes until the next dump begins.
	overrun bool
	// unacknowledged holds the payloads from number acknowledged on.
	unacknowledged [][]byte
	acknowledged   uint64
	heard          time.Time
}

func newFeed(c *Copier, peer failover.ID, stream uint64) *feed {
	f := &feed{
		copier: c, peer: peer, stream: stream, heard: time.Now(),
		work: kube.NewTrigger(), room: kube.NewTrigger(), reconsider: kube.NewTrigger(),
	}
	f.ctx, f.cancel = context.WithCancel(c.ctx)
	c.workers.Go(f.transmit)
	c.workers.Go(f.keepDumping)
	return f
}

// acknowledge reports false if the subscriber has had frames that this feed did not send.
func (f *feed) acknowledge(next uint64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if next > f.acknowledged+uint64(len(f.unacknowledged)) {
		return false
	}
	f.heard = time.Now()
	if next > f.acknowledged {
		f.unacknowledged, f.acknowledged = f.unacknowledged[next-f.acknowledged:], next
		f.work.Fire()
	}
	return true
}

func (f *feed) abandoned() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Since(f.heard) > feedTimeout
}

// add queues changes, or drops them if too many are waiting. overrun says that some have been lost already.
func (f *feed) add(changes []record, overrun bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	full := len(f.backlog)+len(changes) > maxBacklog
	if (overrun || full) && !f.overrun {
		f.overrun = true
		f.copier.overruns.Add(1)
	}
	if full || len(changes) == 0 {
		return
	}
	f.backlog = append(f.backlog, changes...)
	for i := 0; f.changed != nil && i < len(changes) && len(f.changed) < 4*maxBacklog; i++ {
		f.changed[connectionOf(changes[i].Entry)] = true
	}
	f.work.Fire()
}

// transmit sends the backlog, and goes back to the oldest unacknowledged frame when acknowledgements stop.
func (f *feed) transmit() {
	limiter := rate.NewLimiter(maxRate, dumpBacklog)
	// overdue is nil unless the frame numbered oldest awaits its acknowledgement.
	var overdue <-chan time.Time
	var oldest uint64
	for {
		select {
		case <-f.ctx.Done():
			return
		case <-f.work:
		case <-overdue:
			overdue = nil
			first, payloads := f.waiting()
			for i := 0; first == oldest && i < len(payloads); i++ {
				f.send(first+uint64(i), payloads[i])
			}
		}
		for sequence, payload, records := f.nextFrame(); records > 0; sequence, payload, records = f.nextFrame() {
			f.send(sequence, payload)
			f.copier.sent.Add(uint64(records))
			_ = errors.Join(limiter.WaitN(f.ctx, records), nodeRecords.WaitN(f.ctx, records)) // they fail only when the feed has ended
		}
		if first, payloads := f.waiting(); len(payloads) == 0 {
			overdue = nil
		} else if overdue == nil || first != oldest {
			overdue, oldest = time.After(resendAfter), first
		}
	}
}

func (f *feed) send(sequence uint64, payload []byte) {
	f.copier.send(header{Kind: frameRecords, To: f.peer, Stream: f.stream, Sequence: sequence}, payload)
}

func (f *feed) waiting() (first uint64, payloads [][]byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.acknowledged, f.unacknowledged
}

// nextFrame takes a frame's worth from the backlog, if the window has room.
func (f *feed) nextFrame() (sequence uint64, payload []byte, records int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.backlog) == 0 || len(f.unacknowledged) >= window {
		return 0, nil, 0
	}
	for payload = make([]byte, 0, maxPayload); records < len(f.backlog) && len(payload)+maxRecord <= maxPayload; records++ {
		payload = f.backlog[records].append(payload)
	}
	f.backlog = f.backlog[records:]
	if len(f.backlog) == 0 {
		f.backlog = nil // frees what a burst took
	}
	sequence = f.acknowledged + uint64(len(f.unacknowledged))
	f.unacknowledged = append(f.unacknowledged, payload)
	f.room.Fire()
	return sequence, payload, records
}
