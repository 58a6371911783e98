// Package namespaces runs code in other Linux namespaces: a network namespace, or the node's mount
// namespace when the agent is in a container. It also creates network namespaces that are bound to a
// path, as "ip netns add" makes them, and so outlive the process.
//
// It touches the kernel (mounts and network sysctls) and may run the node's own programs.
package namespaces

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Ensure opens the namespace at path, creating it if there is none. The caller closes the handle.
func Ensure(path string) (netns.NsHandle, error) {
	if !Exists(path) {
		if err := create(path); err != nil {
			return netns.None(), fmt.Errorf("create network namespace %s: %w", path, err)
		}
	}
	ns, err := netns.GetFromPath(path)
	if err != nil {
		return netns.None(), fmt.Errorf("open network namespace %s: %w", path, err)
	}
	return ns, nil
}

// Exists reports whether a namespace is bound to path. A bare file, as an
// interrupted Ensure leaves, is not one.
func Exists(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Type == unix.NSFS_MAGIC
}

func create(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	return AmongNodeMounts(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		return unix.Mount("/proc/thread-self/ns/net", path, "", unix.MS_BIND, "")
	})
}

// Remove unbinds the namespace at path, if there is one. The kernel destroys
// it some time after the last handle and socket in it are closed.
func Remove(path string) error {
	if Exists(path) {
		if err := AmongNodeMounts(func() error { return unix.Unmount(path, unix.MNT_DETACH) }); err != nil {
			return fmt.Errorf("unmount network namespace %s: %w", path, err)
		}
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("remove network namespace: %w", err)
	}
	return nil
}

// Do runs f inside ns; netns.None() means the process's own. Sockets that f
// opens stay in ns. Goroutines that it starts run outside.
func Do(ns netns.NsHandle, f func() error) error {
	if !ns.IsOpen() {
		return f()
	}
	return onBorrowedThread(func() error {
		if err := netns.Set(ns); err != nil {
			return fmt.Errorf("enter network namespace: %w", err)
		}
		return f()
	})
}

// onBorrowedThread runs f on a thread whose network namespace f may change.
func onBorrowedThread(f func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := netns.GetFromPath("/proc/thread-self/ns/net")
		if err != nil {
			runtime.UnlockOSThread()
			result <- fmt.Errorf("open own network namespace: %w", err)
			return
		}
		defer home.Close()
		err = f()
		// A thread that cannot go home stays locked, so that the runtime retires it.
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}
