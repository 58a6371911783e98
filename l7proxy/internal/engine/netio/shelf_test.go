package netio

import (
	"bytes"
	"runtime"
	"slices"
	"sync"
	"testing"
)

func TestAShelfDiscardsWhatIsSurplusOrUnused(t *testing.T) {
	var discarded []int
	s := shelf[int]{limit: 3, discard: func(item int) { discarded = append(discarded, item) }, sweeping: true}
	for item := range 4 {
		s.put(item)
	}
	s.sweep()
	last, _ := s.take()
	s.put(last)
	s.sweep()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(discarded, []int{3, 0, 1}) || !slices.Equal(s.items, []int{2}) {
		t.Errorf("discarded %v and kept %v", discarded, s.items)
	}
}

// meeting is a Task that ends once all who take part have started.
type meeting struct{ sync.WaitGroup }

func (m *meeting) Run() {
	m.Done()
	m.Wait()
}

func TestIdleWorkersAndPipesAreLetGo(t *testing.T) {
	var m meeting
	m.Add(maxIdleWorkers + 10)
	for range maxIdleWorkers + 10 {
		Go(&m)
	}
	m.Wait()
	var borrowed []*Pipe
	for p := borrowPipe(); p != nil && len(borrowed) <= maxPipes; p = borrowPipe() {
		borrowed = append(borrowed, p)
	}
	if len(borrowed) != maxPipes {
		t.Errorf("borrowed %d pipes, want %d", len(borrowed), maxPipes)
	}
	for _, p := range borrowed {
		pipes.put(p)
	}
	eventually(t, "the pipes to be closed", func() bool { return openPipes.Load() == 0 })
	stacks := make([]byte, 1<<20)
	eventually(t, "the workers to end", func() bool { return !bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("netio.work(")) })
}
