//go:build !race

package engine

const raceAllowance = 0
