// Package handover replaces one process on a node by the next without closing its sockets.
//
// One process at a time holds a role, by a file lock that the kernel frees when
// the holder dies. During a rolling update the two pods overlap:
//
//	new: Join       receives copies of the sockets that the holder offers
//	new: TakeOver   asks the holder to step down, and waits for the lock
//	old: Superseded fires; it stops its work and calls Release
//	old: WaitVacant idles, and returns only if the successor goes away
//
// Connections that arrive in between wait in the shared socket's queue.
// The package touches only the role's lock file and Unix socket, and the sockets that it passes on.
package handover

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	lockPollInterval = 20 * time.Millisecond
	// vacancyDelay leaves a successor the time to take the lock that was released for it.
	vacancyDelay = 3 * time.Second
)

// Role is one process's part in a role, from Join to Release. It is safe for concurrent use.
type Role struct {
	path       string
	log        *slog.Logger
	superseded chan struct{}
	supersede  func()

	mu        sync.Mutex
	inherited map[string]*os.File
	offered   map[string]syscall.Conn
	lock      *os.File
	control   *net.UnixListener
}

// Join receives the sockets of the role's holder, if it has one, without disturbing it.
// The role's files are path+".lock" and path+"-handover.sock".
func Join(ctx context.Context, path string, log *slog.Logger) *Role {
	r := &Role{
		path: path, log: log, superseded: make(chan struct{}),
		inherited: map[string]*os.File{}, offered: map[string]syscall.Conn{},
	}
	r.supersede = sync.OnceFunc(func() { close(r.superseded) })
	r.ask(ctx, request{Version: protocolVersion})
	return r
}

// TryTakeOver takes the role if nobody holds it.
func (r *Role) TryTakeOver() (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lock != nil {
		return true, nil
	}
	lock, err := r.tryLock()
	if lock == nil {
		return false, err
	}
	control, err := listenUnix("unixpacket", r.controlPath())
	if err != nil {
		lock.Close()
		return false, err
	}
	r.lock, r.control = lock, control
	go r.serve(control)
	return true, nil
}

// TakeOver asks the holder to step down, and returns once this process holds the role.
func (r *Role) TakeOver(ctx context.Context) error {
	var asked time.Time
	for {
		if held, err := r.TryTakeOver(); held || err != nil {
			return err
		}
		// Ask again now and then: the lock may have gone to a third process.
		if time.Since(asked) > time.Second {
			r.ask(ctx, request{Version: protocolVersion, StepDown: true})
			asked = time.Now()
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for the process that holds %s.lock: %w", r.path, context.Cause(ctx))
		case <-time.After(lockPollInterval):
		}
	}
}

// Superseded is closed when a successor has this process's sockets and waits for Release.
func (r *Role) Superseded() <-chan struct{} { return r.superseded }

// Release gives the role up, and closes the inherited sockets that nothing took.
func (r *Role) Release() {
	r.CloseUnused()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lock != nil {
		r.control.Close()
		r.lock.Close()
		r.lock, r.control = nil, nil
	}
}

// WaitVacant idles after Release until ctx ends or the role has been left
// vacant, as it is when an update is rolled back. The caller may then Join again.
func (r *Role) WaitVacant(ctx context.Context) error {
	lastHeld := time.Now()
	for time.Since(lastHeld) < vacancyDelay {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(vacancyDelay / 6):
		}
		lock, err := r.tryLock()
		if err != nil {
			return err
		}
		if lock == nil {
			lastHeld = time.Now()
		} else {
			lock.Close()
		}
	}
	return nil
}

// tryLock returns nil if another process holds the lock.
func (r *Role) tryLock() (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(r.path), 0o700); err != nil {
		return nil, fmt.Errorf("create the lock's folder: %w", err)
	}
	file, err := os.OpenFile(r.path+".lock", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("open the node lock: %w", err)
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, nil
		}
		return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
	}
	return file, nil
}

func (r *Role) controlPath() string { return r.path + "-handover.sock" }
