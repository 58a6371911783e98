package l7proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/process/governor"
	"github.com/weftnet/weft/l7proxy/internal/source/files"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// Run serves until ctx ends, then drains, and returns nil. It fails only if it cannot start.
func Run(ctx context.Context, config Config) error {
	if err := config.check(); err != nil {
		return err
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	if config.ReadyFile != "" {
		if err := os.Remove(config.ReadyFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("--ready-file: %w", err)
		}
	}
	limit := governor.Limit(config.MemoryLimit)
	p := &process{memory: budget.New(governor.ForClients(limit)), loaded: func() {}}
	// These go on through the drain.
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()
	if config.OwnsProcess {
		p.loaded = governor.Loading()
		defer p.loaded()
		background.Go(func() { governor.Run(running, config.MemoryLimit, p.memory) })
	}
	if config.AliveFile != "" {
		background.Go(func() { p.keepAlive(running, config.AliveFile, config.Logger) })
	}
	policies, closePolicies, err := config.Policies.open(config, p)
	if err != nil {
		return err
	}
	defer closePolicies()
	policies.Memory = governor.ForConfiguration(limit)
	translation := gatewayapi.Settings{Address: config.Address.Unmap(), Policy: policies, ExternalNames: config.Policies.ExternalNames}
	if len(config.Files) > 0 {
		return runFromFiles(ctx, config, p, translation)
	}
	err = runInCluster(ctx, config, p, translation)
	if ctx.Err() == nil {
		return err
	}
	return nil
}

func runFromFiles(ctx context.Context, config Config, p *process, translation gatewayapi.Settings) error {
	translator := gatewayapi.New(translation)
	source, first, err := files.Open(config.Files, translator, config.Logger)
	if err != nil {
		return err
	}
	p.files = source
	s, err := newServer(config, p, engineConfig(config))
	if err != nil {
		return err
	}
	defer s.drain()
	failed := s.apply(first)
	if len(failed) > 0 && len(failed) == len(first.Table.Listeners) {
		return fmt.Errorf("no listener could be opened: %w", failed[first.Table.Listeners[0].Name])
	}
	listenTCP := func(address string) (net.Listener, error) { return net.Listen("tcp", address) }
	if err := s.answer(listenTCP, listenUnix); err != nil {
		return err
	}
	if err := s.announce(); err != nil {
		return err
	}

	results := make(chan *gatewayapi.Result)
	go func() {
		defer close(results)
		source.Follow(ctx, func(result *gatewayapi.Result) { results <- result })
	}()
	for {
		select {
		case result, ok := <-results:
			if !ok {
				return nil
			}
			s.apply(result)
		case <-s.rebind():
			s.apply(s.state.Load().result)
		}
	}
}

// listenUnix replaces a socket that a killed proxy left, and nothing else.
func listenUnix(path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := net.DialTimeout("unix", path, time.Second); err == nil {
			conn.Close()
		} else {
			_ = os.Remove(path) // A failure shows in Listen.
		}
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}
