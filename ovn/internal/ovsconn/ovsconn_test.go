package ovsconn

import (
	"context"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/ovn-org/libovsdb/model"

	"github.com/weftnet/weft/ovn/ovntest"
)

func TestSilentEndpointLeavesTimeForTheOthers(t *testing.T) {
	o := ovntest.Start(t, ovntest.Newest)
	// Like a frozen server, this one takes connections and never answers.
	socket := filepath.Join(o.Dir, "silent.sock")
	silent, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	type global struct {
		UUID string `ovsdb:"_uuid"`
	}
	dbModel, err := model.NewClientDBModel("OVN_Northbound", map[string]model.Model{"NB_Global": &global{}})
	if err != nil {
		t.Fatal(err)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	db, err := connectAny(ctx, dbModel, []string{o.NB, "unix:" + socket}, 1)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if got := db.CurrentEndpoint(); got != o.NB {
		t.Errorf("connected to %q, want %q", got, o.NB)
	}
}
