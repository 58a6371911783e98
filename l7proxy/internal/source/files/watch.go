package files

import (
	"context"
	"log/slog"
	"time"

	"github.com/fsnotify/fsnotify"
)

// pollInterval covers what inotify misses: network file systems, and folders that come and go.
const pollInterval = 2 * time.Second

// watcher uses events only as a hint to look at the files again.
type watcher struct {
	notify *fsnotify.Watcher // nil if inotify is unavailable
}

func newWatcher(log *slog.Logger) *watcher {
	notify, err := fsnotify.NewWatcher()
	if err != nil {
		log.Warn("polling the files instead of watching them", "every", pollInterval, "error", err)
	}
	return &watcher{notify: notify}
}

func (w *watcher) close() {
	if w.notify != nil {
		w.notify.Close()
	}
}

func (w *watcher) add(folders map[string]bool) {
	if w.notify != nil {
		for folder := range folders {
			_ = w.notify.Add(folder) // Polling covers a folder that cannot be watched.
		}
	}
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
