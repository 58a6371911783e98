package bgp

import (
	"log/slog"
	"path/filepath"
	"reflect"
	"testing"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bgp/bgpconf"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/kubetest"
	"github.com/weftnet/weft/internal/network/networktest"
)

func TestTheLastGoodSettingsOutliveTheAgent(t *testing.T) {
	t.Parallel()
	api, file := kubetest.New(t), filepath.Join(t.TempDir(), "bgp.json")
	newAgent := func(uid, neighbour string) (bgpconf.Conf, error) {
		api.Put(new(networktest.Decode[kubeovnv1.BgpConf](t, "{metadata: {name: default, uid: "+uid+"}, spec: "+
			"{localASN: 65001, peerASN: 65000, password: key, bfd: {enabled: true}, neighbours: ["+neighbour+"]}}")))
		config := Config{Passwords: WatchPasswords(t.Context(), api.Client()), StateFile: file, Log: slog.New(slog.DiscardHandler)}
		if err := kube.WaitForSync(t.Context(), config.Passwords); err != nil {
			t.Fatal(err)
		}
		c := watchConfs(t.Context(), config, func() {})
		conf, fault := c.resolver("default")("")
		if err := c.remember(); err != nil {
			t.Fatal(err)
		}
		return conf, fault
	}
	good, err := newAgent("first", "192.0.2.1")
	if err != nil || len(good.Neighbours) != 1 {
		t.Fatalf("got %+v, %v", good, err)
	}
	for range 2 {
		if got, err := newAgent("first", "router"); err == nil || !reflect.DeepEqual(got, good) {
			t.Errorf("after a bad edit and a restart: got %+v, %v", got, err)
		}
	}
	if got, _ := newAgent("second", "router"); len(got.Neighbours) > 0 {
		t.Errorf("a new BgpConf has the settings of a deleted one: %+v", got)
	}
}
