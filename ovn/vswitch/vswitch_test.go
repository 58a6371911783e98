package vswitch_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/weftnet/weft/ovn/ovntest"
	"github.com/weftnet/weft/ovn/vswitch"
)

// database is a real ovsdb-server with a bridge br0, and no ovs-vswitchd.
type database struct {
	*vswitch.Client
	server *ovntest.Daemon
	vsctl  func(args ...string) string
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, ovn *ovntest.OVN) (context.Context, *database) {
	address, server := ovn.Database("conf", "vswitch")
	db := &database{Client: vswitch.New(address, slog.New(slog.NewTextHandler(t.Output(), nil))), server: server}
	db.vsctl = func(args ...string) string {
		return ovn.Run("ovs-vsctl", append([]string{"--db=" + address, "--no-wait"}, args...)...)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	var running sync.WaitGroup
	running.Go(func() { db.Run(ctx) })
	t.Cleanup(func() { cancel(); running.Wait() })
	db.vsctl("init")
	check(t, db.EnsureBridge(ctx, vswitch.Bridge{Name: "br0", DatapathType: "netdev"}))
	return ctx, db
}

func TestWritesAreIdempotentAndKeepOthersKeys(t *testing.T) {
	ovntest.EachVersion(t, func(t *testing.T, ovn *ovntest.OVN) {
		ctx, db := start(t, ovn)
		db.vsctl("add-port", "br0", "p", "--", "set", "interface", "p", "external_ids:theirs=1", "external_ids:old=1")
		port := vswitch.Port{
			Bridge: "br1", Name: "p", Type: "internal", MAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, MTU: 1400,
			ExternalIDs: map[string]string{"iface-id": "a", "old": ""}, Options: map[string]string{"k": "v"},
		}
		write := func() []byte {
			check(t, db.Configure(ctx, map[string]string{"hostname": "n"}, map[string]string{"k": "v"}))
			check(t, db.EnsureBridge(ctx, vswitch.Bridge{Name: "br1", FailMode: "secure", OtherConfig: map[string]string{"k": "v"}}))
			check(t, db.EnsurePort(ctx, port))
			check(t, db.RemovePort(ctx, "absent"))
			journal, err := os.ReadFile(filepath.Join(ovn.Dir, "conf.db"))
			check(t, err)
			return journal
		}
		if first := write(); len(write()) != len(first) {
			t.Error("the second round of writes changed the database")
		}
		port.ExternalIDs = map[string]string{"iface-id": "a", "theirs": "1"}
		if got, err := db.Ports("br1"); err != nil || !reflect.DeepEqual(got, []vswitch.Port{port}) {
			t.Errorf("Ports = %+v, %v; want %+v", got, err, port)
		}
		if got := db.vsctl("port-to-br", "p", "--", "get-fail-mode", "br1", "--", "get", "open", ".", "external_ids:hostname"); got != "br1\nsecure\nn" {
			t.Errorf("ovs-vsctl sees %q", got)
		}
		check(t, db.RemoveBridge(ctx, "br1"))
		if _, err := db.Port("p"); !errors.Is(err, vswitch.ErrNotFound) {
			t.Errorf("the port outlived its bridge: %v", err)
		}
	})
}

func TestTheCacheFollowsUnmodelledColumnsAndRestarts(t *testing.T) {
	ovntest.EachVersion(t, func(t *testing.T, ovn *ovntest.OVN) {
		ctx, db := start(t, ovn)
		check(t, db.EnsurePort(ctx, vswitch.Port{Bridge: "br0", Name: "p"}))
		for db.server.Stop(); db.Connected(); {
			if changed := db.Changed(); db.Connected() {
				<-changed
			}
		}
		if _, err := db.Port("p"); !errors.Is(err, vswitch.ErrNotConnected) {
			t.Errorf("a read without a server gave %v", err)
		}
		results := make(chan error)
		go func() { results <- db.EnsurePort(ctx, vswitch.Port{Bridge: "br0", Name: "q"}) }()
		go func() { _, err := db.WaitInstalled(ctx, "p"); results <- err }()
		db.server.Start()
		db.vsctl("set", "interface", "p", "ofport=3", "link_state=up", "external_ids:ovn-installed=true")
		check(t, errors.Join(<-results, <-results))

		go func() { _, err := db.WaitInstalled(ctx, "q"); results <- err }()
		db.vsctl("del-port", "q")
		if err := <-results; !errors.Is(err, vswitch.ErrNotFound) {
			t.Errorf("waiting for a port that was removed gave %v", err)
		}
	})
}
