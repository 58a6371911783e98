package egress

import (
	"slices"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/egress/internal/store"
)

// spreadSlots shares the slots evenly among seats, moving as few as it can from where they were.
func spreadSlots(previous, seats []int) []int {
	if len(seats) == 0 {
		return nil
	}
	slots, owned := slices.Repeat([]int{-1}, plan.SlotCount), map[int]int{}
	share, extras := plan.SlotCount/len(seats), plan.SlotCount%len(seats)
	give := func(slot, seat int) {
		full := owned[seat] > share || (owned[seat] == share && extras == 0)
		if slots[slot] >= 0 || full || !slices.Contains(seats, seat) {
			return
		}
		owned[seat]++
		if owned[seat] > share {
			extras--
		}
		slots[slot] = seat
	}
	for slot, seat := range previous[:min(len(previous), plan.SlotCount)] {
		give(slot, seat)
	}
	// Taking turns puts neighbouring addresses, as pods get them, on different seats.
	for slot := range slots {
		give(slot, slices.MinFunc(seats, func(a, b int) int { return owned[a] - owned[b] }))
	}
	return slots
}

// servingSeats lists the seats that should have slots. One that is added to a
// running gateway waits until it is held at home, so that no packet is sent to it early.
func servingSeats(seats []plan.Seat, previousSlots []int, reported store.Reports) (serving []int) {
	running := slices.ContainsFunc(seats, func(seat plan.Seat) bool { return slices.Contains(previousSlots, seat.Index) })
	for _, seat := range seats {
		holder := reported.Holder(seat.Index)
		if !running || slices.Contains(previousSlots, seat.Index) || (holder != "" && (holder == seat.Home || seat.Home == "")) {
			serving = append(serving, seat.Index)
		}
	}
	return serving
}
