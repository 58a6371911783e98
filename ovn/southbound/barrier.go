package southbound

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ovn-org/libovsdb/model"
	"github.com/ovn-org/libovsdb/ovsdb"

	"github.com/weftnet/weft/ovn/internal/ovsconn"
)

const (
	// barrierChassisLimit is the largest cluster that is waited for, since every chassis answers each round with a write.
	barrierChassisLimit = 100
	barrierPatience     = 5 * time.Second
	longestPoll         = 50 * time.Millisecond
	sequenceColumn      = "nb_cfg"
	northboundGlobal    = "NB_Global"
)

// Barrier waits until every chassis has installed what the southbound database
// holds now. It raises OVN's own sequence number, nb_cfg, which each
// ovn-controller repeats once its flows are in place.
type Barrier struct {
	north, south ovsconn.Config
	patience     time.Duration

	begun atomic.Uint64
	// turn is held for a round, and guards the fields below it.
	turn           chan struct{}
	finished       uint64
	verdict        error
	nbConn, sbConn *ovsconn.Conn
	// silent holds the last answer of each chassis that missed a round. It is not waited for until that changes.
	silent map[string]int
}

// unchanging is a row of NB_Global or SB_Global with a column that Weft never changes. A connection must
// monitor something, and the Barrier needs no cache, so it monitors this and is sent no updates.
type unchanging struct {
	UUID  string `ovsdb:"_uuid"`
	IPsec bool   `ovsdb:"ipsec"`
}

// NewBarrier connects to the databases when it is first used.
func NewBarrier(northbound, southbound, certificates string) *Barrier {
	config := func(address, name, table string) ovsconn.Config {
		return ovsconn.Config{
			Address: address, Certificates: certificates, Database: name,
			Tables: map[string]model.Model{table: &unchanging{}}, Changed: func() {},
		}
	}
	return &Barrier{
		north: config(northbound, "OVN_Northbound", northboundGlobal), south: config(southbound, database, "SB_Global"),
		patience: barrierPatience, turn: make(chan struct{}, 1),
	}
}

// Wait gives up on a chassis after five seconds and names it. Callers that arrive together share a round.
func (b *Barrier) Wait(ctx context.Context) error {
	// A round that began before this call may have missed the caller's change.
	tooEarly := b.begun.Load()
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if b.finished <= tooEarly {
		b.finished = b.begun.Add(1)
		// Others depend on this round, so it outlasts its caller.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*b.patience)
		defer cancel()
		b.verdict = b.round(ctx)
	}
	return b.verdict
}

// Close ends the connections.
func (b *Barrier) Close() {
	b.turn <- struct{}{}
	defer func() { <-b.turn }()
	for _, conn := range []*ovsconn.Conn{b.nbConn, b.sbConn} {
		if conn != nil {
			conn.Close()
		}
	}
}

func (b *Barrier) round(ctx context.Context) error {
	answers, err := b.answers(ctx)
	if err != nil || len(answers) > barrierChassisLimit {
		return err
	}
	maps.DeleteFunc(b.silent, func(name string, last int) bool {
		now, present := answers[name]
		return !present || now != last
	})
	wanted, err := b.raise(ctx)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(b.patience)
	for pause := 2 * time.Millisecond; ; pause = min(pause*3/2, longestPoll) {
		time.Sleep(pause)
		behind, err := b.answers(ctx)
		maps.DeleteFunc(behind, func(name string, answer int) bool {
			_, silent := b.silent[name]
			return silent || answer >= wanted
		})
		if err != nil || len(behind) == 0 {
			return err
		}
		if time.Now().After(deadline) {
			names := slices.Sorted(maps.Keys(behind))
			maps.Copy(behind, b.silent)
			b.silent = behind
			return fmt.Errorf("chassis %s did not catch up within %v", strings.Join(names, ", "), b.patience)
		}
	}
}

// raise returns the new sequence number.
func (b *Barrier) raise(ctx context.Context) (int, error) {
	rows, err := readSequences(ctx, &b.nbConn, b.north, northboundGlobal, ovsdb.Operation{
		Op: ovsdb.OperationMutate, Table: northboundGlobal, Where: anyRow(),
		Mutations: []ovsdb.Mutation{{Column: sequenceColumn, Mutator: ovsdb.MutateOperationAdd, Value: 1}},
	})
	if err != nil {
		return 0, err
	}
	for _, number := range rows {
		return number, nil
	}
	return 0, errors.New("the northbound database is empty")
}

func (b *Barrier) answers(ctx context.Context) (map[string]int, error) {
	return readSequences(ctx, &b.sbConn, b.south, ChassisPrivate{}.table())
}

// readSequences returns each row's sequence number by its name, after the operations in first, all in one transaction.
// It connects if *conn is missing or lost.
func readSequences(
	ctx context.Context, conn **ovsconn.Conn, config ovsconn.Config, table string, first ...ovsdb.Operation,
) (map[string]int, error) {
	if *conn == nil || !(*conn).Alive() {
		var err error
		*conn, err = ovsconn.Dial(ctx, config)
		if err != nil {
			return nil, err
		}
	}
	results, err := (*conn).Query(ctx, append(first, ovsdb.Operation{
		Op: ovsdb.OperationSelect, Table: table, Where: anyRow(), Columns: []string{"name", sequenceColumn},
	})...)
	if err != nil {
		return nil, err
	}
	numbers := make(map[string]int)
	for _, row := range results[len(first)].Rows {
		name, _ := row["name"].(string)
		number, _ := row[sequenceColumn].(float64)
		numbers[name] = int(number)
	}
	return numbers, nil
}

// anyRow stands for no condition, which libovsdb would leave out of a mutation.
func anyRow() []ovsdb.Condition {
	return []ovsdb.Condition{ovsdb.NewCondition(sequenceColumn, ovsdb.ConditionGreaterThanOrEqual, 0)}
}
