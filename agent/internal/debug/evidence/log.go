// Package evidence gathers, for "weft bugreport", what only the agent can reach: its
// recent log, and the objects that configure Weft, which it reads from the API server.
package evidence

import (
	"slices"
	"strings"
	"sync"
)

const maxLines, maxLineLength = 4000, 2048

// Log keeps the latest lines written to it, one for each Write. The zero value is ready to use.
type Log struct {
	mu     sync.Mutex
	lines  []string
	oldest int
}

func (l *Log) Write(record []byte) (int, error) {
	line := strings.TrimSuffix(string(record[:min(len(record), maxLineLength)]), "\n")
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.lines) < maxLines {
		l.lines = append(l.lines, line)
	} else {
		l.lines[l.oldest] = line
		l.oldest = (l.oldest + 1) % maxLines
	}
	return len(record), nil
}

// Lines returns what is kept, oldest first.
func (l *Log) Lines() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Concat(l.lines[l.oldest:], l.lines[:l.oldest])
}
