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

// IsLocalChoice reports whether the senders on an egress IP's home prefer it.
func IsLocalChoice(p *Plan, egressIP EgressIP) bool {
	return p.Local && egressIP.Home != "" && p.EgressIPsHomedOn(egressIP.Home)[0].Index == egressIP.Index
}

// BucketsOf lists the buckets that lead to an egress IP.
func BucketsOf(buckets []int, egressIP int) (mine []string) {
	for bucket, owner := range buckets {
		if owner == egressIP {
			mine = append(mine, strconv.Itoa(bucket))
		}
	}
	return mine
}
