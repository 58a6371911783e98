package bpflb

import (
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/bpf/servicemap"
)

func TestAHugeServiceDelaysOnlyItsOwnNamespace(t *testing.T) {
	t.Parallel()
	const frontends, entries = 100, 1000
	huge, sibling := types.NamespacedName{Namespace: "loud", Name: "huge"}, types.NamespacedName{Namespace: "loud", Name: "small"}
	other := types.NamespacedName{Namespace: "quiet", Name: "small"}
	var done []types.NamespacedName
	now, spent := time.Now(), 0
	turns := newTurns(func(name types.NamespacedName, pause servicemap.Pause) {
		for i := 0; name == huge && i < frontends; i++ {
			spent += entries
			pause(entries)
		}
		done = append(done, name)
	}, func() time.Time { return now })

	turns.add(huge)
	turns.add(sibling)
	if left := turns.run(true); !left || spent != entriesAtOnce || len(done) > 0 {
		t.Fatalf("the first turn wrote %d entries and finished %v", spent, done)
	}
	turns.add(other)
	turns.add(huge)
	turns.run(true)
	if !slices.Equal(done, []types.NamespacedName{other}) || spent != entriesAtOnce {
		t.Fatalf("with no time gone by, %d entries are written and %v finished", spent, done)
	}
	start := now
	for turns.run(true) {
		if allowed := entriesAtOnce + entries + int(now.Sub(start).Seconds()*entriesPerSecond); spent > allowed {
			t.Fatalf("%d entries were written in %v", spent, now.Sub(start))
		}
		now = now.Add(turnInterval)
	}
	if want := []types.NamespacedName{other, huge, sibling, huge}; !slices.Equal(done, want) {
		t.Errorf("finished %v, want %v", done, want)
	}

	turns.add(huge)
	if turns.run(false) || spent != 3*frontends*entries {
		t.Errorf("unpaced, it has written %d entries", spent)
	}
	now = now.Add(time.Second)
	turns.run(true)
	if len(turns.lanes) > 0 {
		t.Errorf("idle namespaces are remembered: %v", turns.lanes)
	}
}
