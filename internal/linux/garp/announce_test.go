package garp

import (
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

const nearMAC, farMAC = "02:00:00:00:00:0a", "02:00:00:00:00:0b"

func pair(t *testing.T) (near, far *nstest.Host) {
	near, far = nstest.NewHost(t), nstest.NewHost(t)
	near.IP("link add eth0 address %s up type veth peer eth0 address %s netns %s", nearMAC, farMAC, far.Path)
	far.IP("link set eth0 up\naddr add 192.0.2.1/24 dev eth0\naddr add 2001:db8::1/64 dev eth0")
	return near, far
}

func TestSendRedirectsANeighboursCache(t *testing.T) {
	near, far := pair(t)
	for _, addr := range []string{"192.0.2.7", "2001:db8::7"} {
		far.IP("neigh add %s lladdr 02:00:00:00:00:ff dev eth0 nud reachable", addr)
		nstest.Eventually(t, func() error {
			if err := Send(near.NS, "eth0", netip.MustParseAddr(addr)); err != nil {
				return err
			}
			if entry := far.IP("neigh show %s", addr); !strings.Contains(entry, nearMAC) {
				return fmt.Errorf("neighbour entry is %q, want %s", entry, nearMAC)
			}
			return nil
		})
	}
}

func TestQueryIsAnsweredAlsoAfterTheLinkWasDown(t *testing.T) {
	near, _ := pair(t)
	link, err := Open(near.NS, "eth0")
	if err != nil {
		t.Fatal(err)
	}
	defer link.Close()
	var answers sync.Map
	link.Listen(func(a Answer) { answers.Store(a.Addr.String(), a.MAC.String()) })
	near.IP("link set eth0 down\nlink set eth0 up")
	for _, addr := range []string{"192.0.2.1", "2001:db8::1"} {
		nstest.Eventually(t, func() error {
			err := link.Query(netip.MustParseAddr(addr))
			if mac, _ := answers.Load(addr); mac != farMAC {
				return fmt.Errorf("%s is at %v, want %s (query error: %w)", addr, mac, farMAC, err)
			}
			return nil
		})
	}
}

func TestOpenNamesABadInterface(t *testing.T) {
	host := nstest.NewHost(t)
	for _, name := range []string{"absent0", "lo"} {
		if _, err := Open(host.NS, name); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("Open(%s) = %v, want an error that names it", name, err)
		}
	}
}

func FuzzParseAnswer(f *testing.F) {
	for _, addr := range []string{"192.0.2.7", "2001:db8::7"} {
		for _, frame := range announceFrames(netip.MustParseAddr(addr), broadcast, nil) {
			f.Add(frame)
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		if answer, ok := parseAnswer(frame); ok && (!answer.Addr.IsValid() || len(answer.MAC) != 6) {
			t.Errorf("incomplete answer %v", answer)
		}
	})
}
