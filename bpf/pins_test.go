package bpf

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/weftnet/weft/internal/linux/nspace"
)

// attached returns what the kernel runs on a device's ingress.
func (b *bed) attached(device int) (programs []link.AttachedProgram) {
	b.t.Helper()
	must(b.t, nspace.Do(b.host.NS, func() error {
		result, err := link.QueryPrograms(link.QueryOptions{Target: device, Attach: ebpf.AttachTCXIngress})
		if err == nil {
			programs = result.Programs
		}
		return err
	}))
	return programs
}

func TestUpgradeSwapsProgramsOnLiveLinks(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		maxFlows     uint32
		olderFormat  bool
		flowsSurvive bool
	}{
		"same format": {flowsSurvive: true}, "other size": {maxFlows: 100}, "older format": {olderFormat: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBed(t)
			request, reply := local(client, server, false), local(server, client, false)
			b.teach(request, reply)
			b.Close()
			before := b.attached(client)
			older := filepath.Join(b.pinDir, formatPrefix+"0")
			if c.olderFormat {
				must(t, os.Rename(filepath.Join(b.pinDir, currentFormat), older))
			}

			b.load(c.maxFlows)
			must(t, b.Prune())
			after := b.attached(client)
			if len(before) != 1 || len(after) != 1 {
				t.Fatalf("attached before: %v, after: %v; want one each", before, after)
			}
			oldLink, _ := before[0].LinkID()
			if newLink, _ := after[0].LinkID(); newLink != oldLink || after[0].ID == before[0].ID {
				t.Errorf("went from %+v to %+v, want a new program on the same link", before[0], after[0])
			}
			if _, err := os.Stat(older); err == nil {
				t.Error("the older format is still pinned")
			}
			if !c.flowsSurvive {
				b.expectSlow(request)
				b.teach(request, reply)
			}
			b.expectFast(request)
		})
	}
}

func TestPruneAndUnloadLeaveNothingAttached(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.Close()
	var err error
	b.FlowCache, err = Load(Options{PinDir: b.pinDir})
	must(t, err)
	must(t, nspace.Do(b.host.NS, func() error { return b.SetPort(Port{Veth: client}) }))
	must(t, b.Prune())
	if kept, forgotten := b.attached(client), append(b.attached(server), b.attached(uplink)...); len(kept) != 1 || len(forgotten) != 0 {
		t.Errorf("after Prune the kept port runs %v and the others %v", kept, forgotten)
	}
	must(t, Unload(b.pinDir))
	left, err := filepath.Glob(filepath.Join(b.pinDir, "*", "*"))
	if err != nil || len(left) != 0 || len(b.attached(client)) != 0 {
		t.Errorf("after Unload, %v is pinned and %v attached: %v", left, b.attached(client), err)
	}
}

func TestSweepKeepsLeasedFlows(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.teach(local(client, server, false), local(server, client, false))
	if remaining, err := b.Sweep(); remaining != 2 || err != nil {
		t.Errorf("%d flows remain, want 2: %v", remaining, err)
	}
}

func TestLoadNeedsABPFFileSystem(t *testing.T) {
	t.Parallel()
	if _, err := Load(Options{PinDir: t.TempDir()}); err == nil || !strings.Contains(err.Error(), "not on a BPF file system") {
		t.Errorf("got %v", err)
	}
}
