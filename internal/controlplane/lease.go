package controlplane

import "time"

// The Lease that the agents compete for, and that a restore takes to pause them.
const (
	LeaseName     = "weft-leader"
	LeaseDuration = 15 * time.Second
)
