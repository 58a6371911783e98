//go:build race

package engine

// raceAllowance is the allocations per request that come from the race detector emptying sync.Pools at random.
const raceAllowance = 12
