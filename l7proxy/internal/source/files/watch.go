package files

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
)

// pollInterval covers what inotify misses: network file systems, and folders that come and go.
const pollInterval = 2 * time.Second

// fingerprint changes whenever a file that would be read does, by whatever means.
type fingerprint [sha256.Size]byte

// scan also returns the folders in which such a change would show.
func scan(paths []string) (fingerprint, map[string]bool) {
	s := scanner{sum: sha256.New(), folders: make(map[string]bool), entered: make(map[string]bool)}
	for _, path := range paths {
		s.folders[filepath.Dir(path)] = true
		s.visit(path, true)
	}
	return fingerprint(s.sum.Sum(nil)), s.folders
}

type scanner struct {
	sum              hash.Hash
	folders, entered map[string]bool
}

func (s *scanner) visit(path string, named bool) {
	target, _ := filepath.EvalSymlinks(path) // A failure shows in Stat.
	info, err := os.Stat(target)
	switch {
	case err == nil && info.IsDir():
		s.enter(path, target)
	case !named && !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
	case err != nil:
		fmt.Fprintln(s.sum, path, "is unreadable")
	default:
		s.folders[filepath.Dir(target)] = true
		stat := info.Sys().(*syscall.Stat_t)
		fmt.Fprintln(s.sum, path, stat.Dev, stat.Ino, stat.Size, stat.Mtim, stat.Ctim)
	}
}

func (s *scanner) enter(path, target string) {
	if s.entered[target] {
		return
	}
	s.entered[target], s.folders[target] = true, true
	entries, err := os.ReadDir(path)
	fmt.Fprintln(s.sum, path, err)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			s.visit(filepath.Join(path, entry.Name()), false)
		}
	}
}

// watcher uses events only as a hint to take the fingerprint again.
type watcher struct {
	paths  []string
	notify *fsnotify.Watcher // nil if inotify is unavailable
}

func newWatcher(paths []string, log *slog.Logger) *watcher {
	notify, err := fsnotify.NewWatcher()
	if err != nil {
		log.Warn("polling the files instead of watching them", "every", pollInterval, "error", err)
	}
	return &watcher{paths: paths, notify: notify}
}

func (w *watcher) close() {
	if w.notify != nil {
		w.notify.Close()
	}
}

func (w *watcher) current() fingerprint {
	seen, folders := scan(w.paths)
	if w.notify != nil {
		for folder := range folders {
			_ = w.notify.Add(folder) // Polling covers a folder that cannot be watched.
		}
	}
	return seen
}

// next returns a settled fingerprint other than old, or false once ctx ends.
func (w *watcher) next(ctx context.Context, old fingerprint) (fingerprint, bool) {
	for ctx.Err() == nil {
		if seen := w.current(); seen == old {
			w.wait(ctx, pollInterval)
		} else if w.stays(ctx, seen, settleTime) {
			return seen, true
		}
	}
	return old, false
}

// stays reports whether the fingerprint is still seen after quiet, and returns early if it is not.
func (w *watcher) stays(ctx context.Context, seen fingerprint, quiet time.Duration) bool {
	for deadline := time.Now().Add(quiet); ctx.Err() == nil && w.current() == seen; {
		if time.Until(deadline) <= 0 {
			return true
		}
		w.wait(ctx, time.Until(deadline))
	}
	return false
}

// wait returns after a burst of events or after limit.
func (w *watcher) wait(ctx context.Context, limit time.Duration) {
	var events <-chan fsnotify.Event
	var failures <-chan error
	if w.notify != nil {
		events, failures = w.notify.Events, w.notify.Errors
	}
	end := time.After(limit)
	for inBurst := false; ; inBurst = true {
		select {
		case <-ctx.Done():
			return
		case <-end:
			return
		case <-events:
		case <-failures:
		}
		// A busy neighbour, such as the access log, must not cause a scan for each of its writes.
		if !inBurst {
			end = time.After(min(limit, settleTime))
		}
	}
}
