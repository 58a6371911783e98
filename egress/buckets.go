package egress

import (
	"slices"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/egress/internal/store"
)

// spreadBuckets shares the buckets evenly among egress IPs, moving as few as it can from where they were.
func spreadBuckets(previous, egressIPs []int) []int {
	if len(egressIPs) == 0 {
		return nil
	}
	buckets := slices.Repeat([]int{-1}, plan.BucketCount)
	owned := map[int]int{}
	// Each egress IP gets share buckets, and extras of them get one more.
	share, extras := plan.BucketCount/len(egressIPs), plan.BucketCount%len(egressIPs)
	give := func(bucket, egressIP int) {
		full := owned[egressIP] > share || (owned[egressIP] == share && extras == 0)
		if buckets[bucket] >= 0 || full || !slices.Contains(egressIPs, egressIP) {
			return
		}
		owned[egressIP]++
		if owned[egressIP] > share {
			extras--
		}
		buckets[bucket] = egressIP
	}
	for bucket, egressIP := range previous[:min(len(previous), plan.BucketCount)] {
		give(bucket, egressIP)
	}
	// Round robin gives different egress IPs to pods with consecutive addresses.
	for bucket := range buckets {
		give(bucket, slices.MinFunc(egressIPs, func(a, b int) int { return owned[a] - owned[b] }))
	}
	return buckets
}

// servingEgressIPs lists the egress IPs that should have buckets. One that is added to a running
// gateway gets none until its home node holds it, so that no packet is sent to it early.
func servingEgressIPs(egressIPs []plan.EgressIP, previousBuckets []int, reported store.Reports) (serving []int) {
	hadBuckets := func(egressIP plan.EgressIP) bool { return slices.Contains(previousBuckets, egressIP.Index) }
	running := slices.ContainsFunc(egressIPs, hadBuckets)
	for _, egressIP := range egressIPs {
		holder := reported.Holder(egressIP.Index)
		settled := holder != "" && (holder == egressIP.Home || egressIP.Home == "")
		if !running || hadBuckets(egressIP) || settled {
			serving = append(serving, egressIP.Index)
		}
	}
	return serving
}
