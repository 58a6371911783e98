package loadbalancer

import "time"

const (
	// watchers is how many candidates ask after an address, which bounds the broadcasts.
	watchers = 3
	// askInterval is stretched by rank while the holder answers, and retryInterval follows a silence.
	askInterval   = time.Second
	retryInterval = 200 * time.Millisecond
	// A candidate takes an address after silentAsks, and as many again for each candidate ahead of it.
	silentAsks = 4
	// holderInterval is how often a holder makes sure that it is the only one.
	holderInterval = 5 * time.Second
	announcements  = 3
)

type move int

const (
	wait move = iota
	ask
	take
	proclaim
	yield
)

// contest is one node's view of who holds one address on a link. It does no I/O.
type contest struct {
	rank       int
	held       bool
	unanswered int
	toAnnounce int
	due        time.Time
}

// tick returns what to do now. After take or yield, the caller sets held.
func (c *contest) tick(now time.Time) move {
	switch {
	case now.Before(c.due), !c.held && c.rank >= watchers:
		return wait
	case c.held && c.toAnnounce > 0:
		c.toAnnounce, c.due = c.toAnnounce-1, now.Add(retryInterval)
		return proclaim
	case c.held:
		c.due = now.Add(holderInterval)
		return ask
	case c.unanswered >= silentAsks*(c.rank+1):
		c.unanswered, c.toAnnounce = 0, announcements
		return take
	default:
		c.unanswered, c.due = c.unanswered+1, now.Add(retryInterval)
		return ask
	}
}

// heard notes that another machine has the address. Of two holders, the one that does not prevail yields.
func (c *contest) heard(now time.Time, prevails bool) move {
	if c.held && prevails {
		// Neighbours may have believed the other. Waiting for due bounds a quarrel with a stranger.
		c.toAnnounce = announcements
		if soon := now.Add(retryInterval); soon.Before(c.due) {
			c.due = soon
		}
		return wait
	}
	c.unanswered, c.due = 0, now.Add(askInterval*time.Duration(c.rank+1))
	if c.held {
		return yield
	}
	return wait
}
