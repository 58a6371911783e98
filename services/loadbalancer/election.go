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
	// Once an address is said to be vacant, each candidate waits its rank times vacancyStep, and takes it after vacancyProbes.
	vacancyStep     = 200 * time.Millisecond
	vacancyProbes   = 2
	vacancyInterval = 100 * time.Millisecond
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
	// resign is release followed by vacate, which tells the link that nobody has the address.
	resign
	vacate
)

// fitness says whether the node could serve the address.
type fitness int

const (
	fit fitness = iota
	// doubtful keeps the address if it has it, and does not take it.
	doubtful
	unfit
)

// election is one node's part in deciding which node on a link owns one address. It does no I/O.
type election struct {
	rank       int
	owned      bool
	unanswered int
	toAnnounce int
	due        time.Time
	// vacant is set from word of a vacancy until the address is heard of again.
	vacant bool
	fitness
}

// tick returns what to do now. After take or release, the caller sets owned.
func (e *election) tick(now time.Time) action {
	needed, interval := missedProbes*(e.rank+1), retryInterval
	if e.vacant {
		needed, interval = vacancyProbes, vacancyInterval
	}
	switch {
	case e.owned && e.fitness == unfit:
		// Should that word be lost, it is repeated after the usual probes.
		e.unanswered, e.toAnnounce, e.due = 0, 0, now.Add(retryInterval)
		return resign
	case now.Before(e.due), !e.owned && e.rank >= standbys && !e.vacant:
		return wait
	case e.owned && e.toAnnounce > 0:
		e.toAnnounce--
		e.due = now.Add(retryInterval)
		return announce
	case e.owned:
		e.due = now.Add(duplicateCheckInterval)
		return probe
	case e.unanswered >= needed && e.fitness == doubtful:
		return wait
	case e.unanswered >= needed && e.fitness == unfit:
		e.unanswered, e.vacant = 0, false
		return vacate
	case e.unanswered >= needed:
		e.unanswered, e.vacant = 0, false
		e.toAnnounce = announcements
		return take
	default:
		e.unanswered++
		e.due = now.Add(interval)
		return probe
	}
}

// heardVacant hurries every candidate that is fit, beyond the standbys too. It still asks, so false word moves nothing.
func (e *election) heardVacant(now time.Time) {
	if !e.owned && !e.vacant && e.fitness != unfit {
		e.vacant, e.unanswered, e.due = true, 0, now.Add(vacancyStep*time.Duration(e.rank))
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
	e.unanswered, e.vacant = 0, false
	e.due = now.Add(probeInterval * time.Duration(e.rank+1))
	if e.owned {
		return release
	}
	return wait
}
