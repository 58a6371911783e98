package plan

import (
	"strconv"

	"github.com/weftnet/weft/internal/network"
)

// Kube-OVN's priorities, against which users have ranked their own policies.
const (
	PriorityLocal   = 29150
	PriorityCluster = 29100
	PriorityDrop    = 29090
)

// PriorityCentralDrop is just below the policy that it backs up.
const PriorityCentralDrop = network.PriorityCentralGateway - 1

// IsLocalChoice reports whether the senders on a seat's home prefer it.
func IsLocalChoice(p *Plan, seat Seat) bool {
	return p.Local && seat.Home != "" && p.HomeSeats(seat.Home)[0].Index == seat.Index
}

// SlotsOf lists the slots that lead to a seat.
func SlotsOf(slots []int, seat int) (mine []string) {
	for slot, owner := range slots {
		if owner == seat {
			mine = append(mine, strconv.Itoa(slot))
		}
	}
	return mine
}
