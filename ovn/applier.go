package ovn

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/ovn-org/libovsdb/model"
	"github.com/ovn-org/libovsdb/ovsdb"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/internal/ovsconn"
	"github.com/weftnet/weft/ovn/northbound"
)

const (
	database        = "OVN_Northbound"
	globalTable     = "NB_Global"
	keyWriter       = "weft:writer"
	connectTimeout  = 30 * time.Second
	transactTimeout = time.Minute
)

type global struct {
	UUID        string            `ovsdb:"_uuid"`
	ExternalIDs map[string]string `ovsdb:"external_ids"`
}

// ApplierConfig configures an Applier.
type ApplierConfig struct {
	// Address lists the northbound database's endpoints, separated by commas.
	Address string
	// Certificates is the folder with ca.crt, tls.crt and tls.key for ssl: endpoints.
	Certificates string
	// Writer is unique to this Applier. The database holds the current writer's,
	// and refuses the transactions of any other.
	Writer string
	// MayWrite returns an error unless this Applier should be the writer now.
	// It is asked before the database is taken over from another.
	MayWrite func(context.Context) error
	// Changed is called when Apply may have drift to repair. It must not block.
	Changed func()
}

// Applier keeps Weft's northbound rows equal to a set of Units. It is not safe for concurrent use.
type Applier struct {
	cfg  ApplierConfig
	conn *ovsconn.Conn
	diff *diff
}

// Result describes one Apply.
type Result struct {
	// Operations is 0 if the database was already right.
	Operations int
	// Problems names the objects whose rows were left out because another owner has their names.
	Problems problem.List
}

// NewApplier returns an Applier, which connects when first used and again after a loss.
func NewApplier(cfg ApplierConfig) *Applier { return &Applier{cfg: cfg} }

// Close disconnects, leaving the rows in place.
func (a *Applier) Close() {
	if a.conn != nil {
		a.conn.Close()
	}
}

func (a *Applier) connect(ctx context.Context) error {
	if a.conn != nil && a.conn.Alive() {
		return nil
	}
	tables := map[string]model.Model{globalTable: &global{}}
	for _, t := range northbound.Tables {
		tables[t.Name] = reflect.New(t.Type).Interface()
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := ovsconn.Dial(ctx, ovsconn.Config{
		Address: a.cfg.Address, Certificates: a.cfg.Certificates, Database: database, Tables: tables, Changed: a.cfg.Changed,
	})
	if err != nil {
		return err
	}
	a.conn, a.diff = conn, newDiff(conn)
	return nil
}

// ForeignSets returns the address sets and port groups that others keep in the database.
func (a *Applier) ForeignSets(ctx context.Context) (*network.Sets, error) {
	if err := a.connect(ctx); err != nil {
		return nil, err
	}
	sets := &network.Sets{Addresses: map[string][]string{}}
	for _, row := range a.conn.Rows(northbound.AddressSets.Name) {
		if set, ok := row.(*northbound.AddressSet); ok && set.ExternalIDs[northbound.KeyID] == "" {
			sets.Addresses[set.Name] = set.Addresses
		}
	}
	for _, row := range a.conn.Rows(northbound.PortGroups.Name) {
		if group, ok := row.(*northbound.PortGroup); ok && group.ExternalIDs[northbound.KeyID] == "" {
			sets.PortGroups = append(sets.PortGroups, group.Name)
		}
	}
	slices.Sort(sets.PortGroups)
	return sets, nil
}

// Apply makes Weft's rows exactly those of units, in one transaction. Rows that
// units lack are deleted, so it must be given everything. A Unit that the last call had costs next to nothing.
func (a *Applier) Apply(ctx context.Context, units []*northbound.Unit) (Result, error) {
	if err := a.connect(ctx); err != nil {
		return Result{}, err
	}
	if err := a.takeOver(ctx); err != nil {
		return Result{}, fmt.Errorf("become the northbound database's writer: %w", err)
	}
	ops, err := a.diff.compare(units)
	if err != nil {
		return Result{}, err
	}
	if err := a.write(ctx, ops); err != nil {
		return Result{}, err
	}
	return Result{Operations: len(ops), Problems: a.diff.problems()}, nil
}

func (a *Applier) root() (*global, error) {
	for _, row := range rowsOf[global](a.conn, globalTable) {
		return row, nil
	}
	return nil, errors.New("the northbound database is empty; check that ovn-northd runs")
}

// write runs ops in one transaction, which fails unless this Applier is still the writer.
func (a *Applier) write(ctx context.Context, ops []ovsdb.Operation) error {
	if len(ops) == 0 {
		return nil
	}
	root, err := a.root()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, transactTimeout)
	defer cancel()
	fence := root.expect(writerIs(a.cfg.Writer))
	if err := a.conn.Transact(ctx, append([]ovsdb.Operation{fence}, ops...)...); err != nil {
		return fmt.Errorf("write the northbound database: %w", err)
	}
	return nil
}

// takeOver swaps the stored writer for ours. The swap fails if another has taken
// over since we looked, so a leader that froze after MayWrite cannot displace its successor.
func (a *Applier) takeOver(ctx context.Context) error {
	current, err := a.root()
	if err != nil || current.ExternalIDs[keyWriter] == a.cfg.Writer {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, transactTimeout)
	defer cancel()
	if err := a.cfg.MayWrite(ctx); err != nil {
		return err
	}
	unchanged := ovsdb.NewCondition(northbound.ColumnExternalIDs, ovsdb.ConditionEqual, ovsMap(current.ExternalIDs))
	return a.conn.Transact(ctx, current.expect(unchanged), ovsdb.Operation{
		Op: ovsdb.OperationMutate, Table: globalTable, Where: byUUID(current.UUID),
		Mutations: []ovsdb.Mutation{
			{Column: northbound.ColumnExternalIDs, Mutator: ovsdb.MutateOperationDelete, Value: ovsSet([]string{keyWriter})},
			{Column: northbound.ColumnExternalIDs, Mutator: ovsdb.MutateOperationInsert, Value: ovsMap(map[string]string{keyWriter: a.cfg.Writer})},
		},
	})
}

func writerIs(writer string) ovsdb.Condition {
	return ovsdb.NewCondition(northbound.ColumnExternalIDs, ovsdb.ConditionIncludes, ovsMap(map[string]string{keyWriter: writer}))
}

// expect aborts a transaction unless g's row meets a condition.
func (g *global) expect(condition ovsdb.Condition) ovsdb.Operation {
	return ovsdb.Operation{
		Op: ovsdb.OperationWait, Table: globalTable, Timeout: new(0), Where: []ovsdb.Condition{condition},
		Until: "==", Columns: []string{northbound.ColumnUUID}, Rows: []ovsdb.Row{{northbound.ColumnUUID: ovsdb.UUID{GoUUID: g.UUID}}},
	}
}
