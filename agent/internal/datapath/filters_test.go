package datapath

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

// No audit runs here, so only an event can bring the filters back.
func TestDeletedFiltersComeBackWithoutAnAudit(t *testing.T) {
	t.Parallel()
	const veth = 10
	n := &node{Host: nstest.NewHost(t), t: t}
	n.IP("link add pod index %d type veth peer name peer", veth)
	d := &Datapath{log: testLogger(t)}
	var err error
	d.host, err = openHost(n.Path)
	must(t, err)
	defer d.host.close()
	d.fast.cache, err = bpf.Load(bpf.Options{PinDir: mountBPF(t), MaxFlows: 1, Clsact: true})
	must(t, err)
	defer d.fast.cache.Close()
	ctx, cancel := context.WithCancel(t.Context())
	var guard sync.WaitGroup
	guard.Go(func() { d.guardFilters(ctx) })
	defer guard.Wait()
	defer cancel()

	must(t, namespaces.Do(n.NS, func() error { return d.fast.cache.SetPort(bpf.Port{Veth: veth}) }))
	// The guard may not be listening yet, so a deletion that it has missed is made again.
	clsact := &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: veth, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}}
	must(t, d.host.QdiscDel(clsact))
	nstest.Eventually(t, func() error {
		if len(n.filteredDevices()) > 0 {
			return nil
		}
		return errors.Join(errors.New("the filters are not back"), d.host.QdiscReplace(clsact), d.host.QdiscDel(clsact))
	})
}
