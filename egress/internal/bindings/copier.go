// Package bindings copies a gateway's NAT bindings between its replicas, so that any of them can carry any connection.
//
// Each replica subscribes to each peer. The peer answers with a stream: a dump of the bindings of the egress IPs that it
// holds, and every change from then on. The subscriber writes them straight into its kernel's conntrack table, so a
// takeover has nothing to load. Streams run over encrypted Ethernet frames, which are acknowledged and sent again.
//
// Whatever is lost, in the kernel's event queue or in a backlog that has grown too long, is made good by another dump.
package bindings

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/time/rate"

	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/linux/conntrack"
)

const (
	// keepAlive is how often a subscriber speaks when it has nothing to acknowledge. A feed ends after feedTimeout without that.
	keepAlive   = time.Second
	feedTimeout = 5 * time.Second
	// eventBatch and eventPause bound what a flood of connections costs the agent, and let a busy stream fill its frames.
	eventBatch = 1024
	eventPause = 5 * time.Millisecond
)

// All of a node's gateways take turns within these, because the agent also sends everyone's heartbeats.
var (
	// nodeRecords counts records sent and received.
	nodeRecords = rate.NewLimiter(2*maxRate, dumpBacklog)
	// nodeWalks counts the entries that dumps and sweeps read.
	nodeWalks = rate.NewLimiter(250_000, 1_000_000)
)

// Config connects a Copier to its replica.
type Config struct {
	Netns netns.NsHandle
	Self  failover.ID
	// Send may lose the frame.
	Send func(via failover.Interface, to failover.ID, frame []byte)
	// Copied says that the table has all the bindings of these egress IPs, and Lost that it may lack those which a peer holds.
	Copied func(failover.EgressIPSet)
	Lost   func(peer failover.ID)
	Logger *slog.Logger
}

// View is what the replica knows at one moment. It must not be modified once it has been passed on.
type View struct {
	Key    Key
	Owners Owners
	Held   failover.EgressIPSet
	// Peers are the replicas that are heard and that copy, with what each holds.
	Peers map[failover.ID]failover.EgressIPSet
}

// Owners gives each external address the egress IP that it moves with.
type Owners map[netip.Addr]int

// Of returns the external address that a binding translates to or from, and its egress IP. Other entries need no copy.
func (o Owners) Of(e conntrack.Entry) (addr netip.Addr, egressIP int, ok bool) {
	if e.Original.Source != e.Reply.Destination {
		addr = e.Reply.Destination.Addr()
		egressIP, ok = o[addr]
	}
	if !ok && e.Original.Destination != e.Reply.Source {
		addr = e.Original.Destination.Addr()
		egressIP, ok = o[addr]
	}
	return addr, egressIP, ok
}

// in reports whether a binding belongs to one of the egress IPs.
func (o Owners) in(egressIPs failover.EgressIPSet, e conntrack.Entry) bool {
	_, egressIP, ok := o.Of(e)
	return ok && egressIPs.Has(egressIP)
}

// Counts are totals since the Copier started.
type Counts struct {
	// Sent counts changes, once for each peer. Overruns counts the times that changes were lost, so that a dump was needed.
	Sent, Overruns uint64
}

// Copier is one replica's end of all its streams.
type Copier struct {
	config         Config
	view           atomic.Pointer[View]
	viewChanged    kube.Trigger
	sent, overruns atomic.Uint64

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu sync.Mutex
	// feeds are the streams to peers. events is open while there are any.
	feeds  map[failover.ID]*feed
	events *conntrack.Events

	paths paths
	in    subscriptions
}

// Start returns a Copier that does nothing until SetView.
func Start(config Config) (*Copier, error) {
	table, err := conntrack.OpenTable(config.Netns)
	if err != nil {
		return nil, err
	}
	c := &Copier{config: config, viewChanged: kube.NewTrigger(), feeds: map[failover.ID]*feed{}}
	c.in = subscriptions{copier: c, table: table, streams: map[failover.ID]*subscription{}, mark: rand.Uint32N(1<<31) + 1}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.workers.Go(c.keepStreams)
	return c, nil
}

// SetView does not block.
func (c *Copier) SetView(view *View) {
	c.view.Store(view)
	c.viewChanged.Fire()
}

// Counts returns the totals.
func (c *Copier) Counts() Counts { return Counts{Sent: c.sent.Load(), Overruns: c.overruns.Load()} }

// Close ends the streams and leaves the table as it is.
func (c *Copier) Close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.endFeeds(func(*feed) bool { return true })
	c.in.close()
	c.workers.Wait()
}

// Receive acts on a frame from either interface. It may wait for the kernel.
func (c *Copier) Receive(via failover.Interface, sealed []byte) {
	view := c.view.Load()
	if view == nil {
		return
	}
	f, ok := view.Key.open(sealed)
	if !ok || f.To != c.config.Self {
		return
	}
	if via == failover.External {
		c.paths.heardOutside(f.From)
	}
	if f.Kind == frameAck {
		c.acknowledged(f.header)
	} else {
		_ = nodeRecords.WaitN(c.ctx, c.in.receive(f, view)) // it fails only once the Copier is closed
	}
}

func (c *Copier) send(h header, payload []byte) { c.sendVia(c.paths.to(h.To), h, payload) }

func (c *Copier) sendVia(via failover.Interface, h header, payload []byte) {
	h.From = c.config.Self
	c.config.Send(via, h.To, c.view.Load().Key.seal(h, payload))
}

func (c *Copier) warn(err error) {
	if err != nil && c.ctx.Err() == nil {
		c.config.Logger.Warn("cannot copy an egress replica's connections", "error", err)
	}
}

func (c *Copier) keepStreams() {
	ticker := time.NewTicker(keepAlive)
	defer ticker.Stop()
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-ticker.C:
		case <-c.viewChanged:
		}
		if view := c.view.Load(); view != nil {
			c.endFeeds((*feed).abandoned)
			c.eachFeed(func(f *feed) { f.reconsider.Fire() })
			c.in.renew(view)
		}
	}
}

// acknowledged passes an acknowledgement to its feed. The first of a stream subscribes.
func (c *Copier) acknowledged(ack header) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch f := c.feeds[ack.From]; {
	case c.ctx.Err() != nil:
	case f != nil && f.stream == ack.Stream && f.acknowledge(ack.Sequence):
	case ack.Sequence > 0:
		c.send(header{Kind: frameReset, To: ack.From, Stream: ack.Stream}, nil)
	case f == nil || f.stream < ack.Stream:
		c.warn(c.startFeed(ack.From, ack.Stream))
	}
}

func (c *Copier) startFeed(peer failover.ID, stream uint64) error {
	if c.events == nil {
		events, err := conntrack.Listen(c.config.Netns)
		if err != nil {
			return err
		}
		c.events = events
		c.workers.Go(func() { c.follow(events) })
	}
	if former := c.feeds[peer]; former != nil {
		former.cancel()
	}
	c.feeds[peer] = newFeed(c, peer, stream)
	return nil
}

func (c *Copier) endFeeds(ended func(*feed) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for peer, f := range c.feeds {
		if ended(f) {
			f.cancel()
			delete(c.feeds, peer)
		}
	}
	if len(c.feeds) == 0 && c.events != nil {
		_ = c.events.Close()
		c.events = nil
	}
}

func (c *Copier) eachFeed(do func(*feed)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range c.feeds {
		do(f)
	}
}

// follow passes the table's changes to every feed, until events is closed.
func (c *Copier) follow(events *conntrack.Events) {
	var changes []record
	for {
		changes = slices.Delete(changes, 0, len(changes))
		err := events.Read(eventBatch, func(change conntrack.Change, e conntrack.Entry) {
			// What packets do here is news whoever holds the address, as during a handover. That a copy has timed out is not.
			view := c.view.Load()
			switch _, egressIP, ok := view.Owners.Of(e); {
			case !ok || change == conntrack.Expired && !view.Held.Has(egressIP):
			case change == conntrack.Opened:
				changes = append(changes, record{kind: recordOpened, Entry: e})
			default:
				changes = append(changes, record{kind: recordEnded, Entry: e})
			}
		})
		overrun := errors.Is(err, conntrack.ErrOverrun)
		if err != nil && !overrun {
			return
		}
		c.eachFeed(func(f *feed) { f.add(changes, overrun) })
		time.Sleep(eventPause)
	}
}
