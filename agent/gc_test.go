package agent

import (
	"context"
	"slices"
	"testing"
)

func TestTheCollectorTightensOnlyOnceNothingIsBusy(t *testing.T) {
	set := make(chan int, 4)
	tuner := &gcTuner{setPercent: func(percent int) { set <- percent }}
	starting, started := context.WithCancel(t.Context())
	leading, deposed := context.WithCancel(t.Context())
	tuner.busyDuring(starting)
	tuner.busyDuring(leading)
	started()
	got := []int{<-set, <-set, <-set}
	deposed()
	got = append(got, <-set)
	if want := []int{busyGCPercent, busyGCPercent, busyGCPercent, idleGCPercent}; !slices.Equal(got, want) {
		t.Errorf("the percentages were %v, want %v", got, want)
	}
}
