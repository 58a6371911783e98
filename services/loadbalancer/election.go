package loadbalancer

import "time"

const (
	// standbys is how many candidates probe an address, which bounds the broadcasts.
	standbys = 3
	// probeInterval is multiplied by a standby's rank while the owner answers. retryInterval follows a probe that got no answer.
	probeInterval = time.Second
	retryInterval = 200 * time.Millisecond
	// A standby takes an address after missedProbes, and as many again for each standby ahead of it.
	missedProbes = 4
	// duplicateCheckInterval is how often the owner makes sure that no other machine has the address.
	duplicateCheckInterval = 5 * time.Second
	announcements          = 3
)

type action int

const (
	wait action = iota
	// probe asks the link who has the address, by ARP or neighbour solicitation.
	probe
	take
	// announce sends a gratuitous ARP or an unsolicited neighbour advertisement.
	announce
	release
)

// election is one node's part in deciding which node on a link owns one address. It does no I/O.
type election struct {
	rank       int
	owned      bool
	unanswered int
	toAnnounce int
	due        time.Time
}

// tick returns what to do now. After take or release, the caller sets owned.
func (e *election) tick(now time.Time) action {
	switch {
	case now.Before(e.due), !e.owned && e.rank >= standbys:
		return wait
	case e.owned && e.toAnnounce > 0:
		e.toAnnounce--
		e.due = now.Add(retryInterval)
		return announce
	case e.owned:
		e.due = now.Add(duplicateCheckInterval)
		return probe
	case e.unanswered >= missedProbes*(e.rank+1):
		e.unanswered = 0
		e.toAnnounce = announcements
		return take
	default:
		e.unanswered++
		e.due = now.Add(retryInterval)
		return probe
	}
}

// heard notes that another machine has the address. If this node has it too, it keeps it only if it wins the tie.
func (e *election) heard(now time.Time, winsTie bool) action {
	if e.owned && winsTie {
		// Neighbours may have learnt the other machine's MAC. The announcements wait for the next
		// tick that is due, so that a machine which never gives way cannot cause a storm of them.
		e.toAnnounce = announcements
		if soon := now.Add(retryInterval); soon.Before(e.due) {
			e.due = soon
		}
		return wait
	}
	e.unanswered = 0
	e.due = now.Add(probeInterval * time.Duration(e.rank+1))
	if e.owned {
		return release
	}
	return wait
}
