package ovn

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/ovn-org/libovsdb/ovsdb"

	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/ovn/southbound"
)

// A router's or a switch's tunnel key is all that tells a node which network a packet from another
// node is in. Left to itself, ovn-northd deals the keys anew after a database is lost, and a node that
// has not caught up takes one tenant's packets for another's. So each row asks for a key, and keeps it.
const (
	optionTunnelKey = "requested-tnl-key"
	// ovn-northd's own keys count up from 1, and interconnection has the last 65,536.
	firstTunnelKey = 1 << 20
	tunnelKeyCount = 1<<24 - 1<<16 - firstTunnelKey

	southboundTimeout = 5 * time.Second
)

// tunnelKeyColumns names the column that holds optionTunnelKey.
var tunnelKeyColumns = map[*northbound.Table]string{northbound.Routers: "options", northbound.Switches: "other_config"}

// datapaths yields the routers and switches, whoever owns them.
func (s *storedRows) datapaths() iter.Seq[*storedRow] {
	return func(yield func(*storedRow) bool) {
		for table := range tunnelKeyColumns {
			for _, row := range s.byUUID[table] {
				if !yield(row) {
					return
				}
			}
		}
	}
}

// withTunnelKey returns a copy of a router or a switch that asks for key, or row itself if key is empty.
func withTunnelKey(row *northbound.Row, key string) *northbound.Row {
	if key == "" {
		return row
	}
	keyed := *row
	keyed.Value = reflect.New(row.Table.Type).Elem()
	keyed.Value.Set(row.Value)
	column := row.Table.Field(keyed.Value, tunnelKeyColumns[row.Table])
	options := map[string]string{optionTunnelKey: key}
	maps.Copy(options, stringMap(column))
	column.Set(reflect.ValueOf(options))
	return &keyed
}

// newTunnelKeys chooses keys for the routers and switches that are about to be inserted.
//
// A key is a hash of the name, so an empty database is refilled with the same ones. If two new
// rows hash alike then neither gets that key, since either may have had it before.
func (d *diff) newTunnelKeys() map[northbound.ID]string {
	var waiting []northbound.ID
	for id := range d.unsure {
		if _, live := d.live[id]; live && tunnelKeyColumns[id.Table] != "" && len(d.stored.owned[id]) == 0 {
			waiting = append(waiting, id)
		}
	}
	if len(waiting) == 0 {
		return nil
	}
	taken, chosen := map[string]bool{}, map[northbound.ID]string{}
	for row := range d.stored.datapaths() {
		taken[row.tunnelKey] = true
	}
	for attempt := 0; len(waiting) > 0; attempt++ {
		claims := map[string][]northbound.ID{}
		for _, id := range waiting {
			key := hashTunnelKey(id, attempt)
			claims[key] = append(claims[key], id)
		}
		waiting = nil
		for key, ids := range claims {
			if len(ids) == 1 && !taken[key] {
				chosen[ids[0]] = key
			} else {
				waiting = append(waiting, ids...)
			}
			taken[key] = true
		}
	}
	return chosen
}

// hashTunnelKey must give the same result in every release.
func hashTunnelKey(id northbound.ID, attempt int) string {
	hash := xxhash.Sum64String(fmt.Sprintf("%s/%s/%d", id.Table.Name, id.Key, attempt))
	return strconv.FormatUint(firstTunnelKey+hash%tunnelKeyCount, 10)
}

// PinTunnelKeys makes each of Weft's routers and switches that asks for no tunnel key ask for the one
// that it has, since another would interrupt its traffic. It follows a successful Commit, and connects
// to the southbound database only if there is such a row.
func (a *Applier) PinTunnelKeys(ctx context.Context, southboundAddress string) error {
	unpinned := a.diff.stored.unpinned
	if len(unpinned) == 0 {
		return nil
	}
	bindings, err := readDatapathBindings(ctx, southboundAddress, a.cfg.Certificates)
	if err != nil {
		return fmt.Errorf("read the tunnel keys: %w", err)
	}
	var ops []ovsdb.Operation
	for _, binding := range bindings {
		uuid := binding.NorthboundUUID()
		if table := unpinned[uuid]; table != nil {
			pin := mapMutations(tunnelKeyColumns[table], map[string]string{optionTunnelKey: strconv.Itoa(binding.TunnelKey)}, nil)
			ops = append(ops, ovsdb.Operation{Op: ovsdb.OperationMutate, Table: table.Name, Where: byUUID(uuid), Mutations: pin})
		}
	}
	if err := a.write(ctx, ops); err != nil {
		return fmt.Errorf("pin the tunnel keys: %w", err)
	}
	return nil
}

func readDatapathBindings(ctx context.Context, address, certificates string) (map[string]*southbound.DatapathBinding, error) {
	ctx, cancel := context.WithTimeout(ctx, southboundTimeout)
	defer cancel()
	conn, err := southbound.Dial(ctx, address, certificates, &southbound.DatapathBinding{})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return southbound.Rows[southbound.DatapathBinding](conn), nil
}
