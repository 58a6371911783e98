package namespaces

import (
	"fmt"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// nodeProc is where the chart mounts the node's /proc. A container that is not
// privileged cannot write its own /proc/sys, and its mounts end with it.
const nodeProc = "/host/proc"

var inContainer = sync.OnceValue(func() bool {
	var stat unix.Statfs_t
	return unix.Statfs(nodeProc, &stat) == nil && stat.Type == unix.PROC_SUPER_MAGIC
})

// procDir returns a writable /proc. Any shows the network settings of the thread that opens them.
func procDir() string {
	if inContainer() {
		return nodeProc
	}
	return "/proc"
}

// NodeRoot returns what to put before an absolute path to reach the node's file.
func NodeRoot() string {
	if inContainer() {
		return nodeProc + "/1/root"
	}
	return ""
}

// AmongNodeMounts runs f in the node's mount namespace, on a thread that ends with it.
func AmongNodeMounts(f func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end, and /proc/self describes it. Holding it makes the next try land elsewhere.
			defer runtime.UnlockOSThread()
			result <- AmongNodeMounts(f)
			return
		}
		if err := enterNodeMounts(); err != nil {
			result <- fmt.Errorf("enter the node's mount namespace: %w", err)
			return
		}
		result <- f()
	}()
	return <-result
}

func enterNodeMounts() error {
	if !inContainer() {
		return nil
	}
	mounts, err := os.Open(nodeProc + "/1/ns/mnt")
	if err != nil {
		return err
	}
	defer mounts.Close()
	// Threads that share a root folder must share a mount namespace too.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	return unix.Setns(int(mounts.Fd()), unix.CLONE_NEWNS)
}
