// Package vswitch is a typed client for a node's own Open vSwitch database.
//
// Reads come from a monitored cache, which already holds a write when the write
// returns. Every write is idempotent, sends nothing when nothing differs, and
// leaves alone the map keys that it does not name, since ovn-controller writes
// to the same rows.
package vswitch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/ovn-org/libovsdb/cache"
	"github.com/ovn-org/libovsdb/client"
	"github.com/ovn-org/libovsdb/model"
	"github.com/ovn-org/libovsdb/ovsdb"
)

const (
	redialInterval = 250 * time.Millisecond
	echoInterval   = 2 * time.Second
	replyTimeout   = 20 * time.Second
)

var (
	// ErrNotConnected is returned by reads while the database is away. Writes wait for it instead.
	ErrNotConnected = errors.New("not connected to the Open vSwitch database")
	// ErrNotFound is returned for a bridge or port that does not exist.
	ErrNotFound = errors.New("not found")
)

// Client keeps a connection to the database for as long as Run runs. It is safe for concurrent use.
type Client struct {
	endpoint string
	log      *slog.Logger

	// writing holds a token from the read that plans a transaction until its commit.
	writing chan struct{}

	mu      sync.Mutex
	current *connection // nil while disconnected
	changed chan struct{}
}

// connection is one libovsdb client, used for one connection only: libovsdb's
// own reconnection serves a stale cache meanwhile and reports no deletions after.
type connection struct {
	rpc   client.Client
	cache *cache.TableCache
}

// New returns a client for an endpoint such as "unix:/run/openvswitch/db.sock". Nothing happens until Run is called.
func New(endpoint string, log *slog.Logger) *Client {
	return &Client{endpoint: endpoint, log: log, writing: make(chan struct{}, 1), changed: make(chan struct{})}
}

// Run connects, and reconnects whenever needed, until ctx ends.
func (c *Client) Run(ctx context.Context) {
	reported := false
	for {
		conn, err := c.connect(ctx)
		if err == nil {
			c.log.Info("connected to Open vSwitch", "endpoint", c.endpoint)
			reported = false
			c.setConnection(conn)
			err = conn.watch(ctx)
			c.setConnection(nil)
			conn.rpc.Close()
		}
		if ctx.Err() == nil && !reported {
			c.log.Warn("waiting for Open vSwitch", "endpoint", c.endpoint, "error", err)
			reported = true
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(redialInterval):
		}
	}
}

// Connected reports whether reads would succeed now.
func (c *Client) Connected() bool {
	_, err := c.connection()
	return err == nil
}

// WaitConnected returns once the database is connected and cached.
func (c *Client) WaitConnected(ctx context.Context) error {
	return c.await(ctx, func(*connection) (bool, error) { return true, nil })
}

// Changed returns a channel that is closed at the next change to a row or to
// the connection. Call it before reading, so that no change falls in between.
func (c *Client) Changed() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changed
}

func (c *Client) connect(ctx context.Context) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	dbModel, err := databaseModel()
	if err != nil {
		return nil, fmt.Errorf("build the database model: %w", err)
	}
	silent := logr.Discard()
	rpc, err := client.NewOVSDBClient(dbModel, client.WithEndpoint(c.endpoint), client.WithLogger(&silent))
	if err != nil {
		return nil, fmt.Errorf("endpoint %q: %w", c.endpoint, err)
	}
	if err := rpc.Connect(ctx); err != nil {
		return nil, fmt.Errorf("connect: %w", err)
	}
	conn := &connection{rpc: rpc, cache: rpc.Cache()}
	if conn.cache == nil {
		return nil, ErrNotConnected
	}
	conn.cache.AddEventHandler(&cache.EventHandlerFuncs{
		AddFunc:    func(string, model.Model) { c.notify() },
		UpdateFunc: func(string, model.Model, model.Model) { c.notify() },
		DeleteFunc: func(string, model.Model) { c.notify() },
	})
	if _, err := rpc.Monitor(ctx, monitor()); err != nil {
		rpc.Close()
		return nil, fmt.Errorf("monitor: %w", err)
	}
	return conn, nil
}

// watch returns when the connection is lost. It sends its own echoes, because
// libovsdb's inactivity check can hang Transact.
func (conn *connection) watch(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-conn.rpc.DisconnectNotify():
			return errors.New("the server closed the connection")
		case <-time.After(echoInterval):
		}
		echoCtx, cancel := context.WithTimeout(ctx, replyTimeout)
		err := conn.rpc.Echo(echoCtx)
		cancel()
		if err != nil {
			return fmt.Errorf("echo: %w", err)
		}
	}
}

func (c *Client) setConnection(conn *connection) {
	c.mu.Lock()
	c.current = conn
	c.mu.Unlock()
	c.notify()
}

func (c *Client) notify() {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.changed)
	c.changed = make(chan struct{})
}

func (c *Client) connection() (*connection, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil {
		return nil, ErrNotConnected
	}
	return c.current, nil
}

// await calls done after every change, while connected, until it returns true or an error.
func (c *Client) await(ctx context.Context, done func(*connection) (bool, error)) error {
	for {
		changed := c.Changed()
		conn, connErr := c.connection()
		if connErr == nil {
			if ok, err := done(conn); ok || err != nil {
				return err
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			if connErr != nil {
				return fmt.Errorf("%w at %s: %w", connErr, c.endpoint, context.Cause(ctx))
			}
			return context.Cause(ctx)
		}
	}
}

// write commits the operations that plan derives from the cache. It plans again
// after a lost connection, and when another client added the same row first.
func (c *Client) write(ctx context.Context, plan func(*connection) ([]ovsdb.Operation, error)) error {
	select {
	case c.writing <- struct{}{}:
		defer func() { <-c.writing }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	conflicts := 0
	return c.await(ctx, func(conn *connection) (bool, error) {
		ops, err := plan(conn)
		if err != nil || len(ops) == 0 {
			return true, err
		}
		results, err := conn.rpc.Transact(ctx, ops...)
		if err != nil {
			if ctx.Err() == nil && conn.rpc.Echo(ctx) != nil {
				return false, nil
			}
			return true, fmt.Errorf("transact: %w", err)
		}
		for _, result := range results {
			if result.Error == "constraint violation" && conflicts == 0 {
				conflicts++
				c.notify()
				return false, nil
			}
			if result.Error != "" {
				return true, fmt.Errorf("%s: %s", result.Error, result.Details)
			}
		}
		return true, nil
	})
}
