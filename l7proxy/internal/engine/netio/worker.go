package netio

import "sync/atomic"

// maxIdleWorkers bounds the stacks that no client pays for.
const maxIdleWorkers = 512

// Task is work for a goroutine.
type Task interface{ Run() }

var (
	workers     = shelf[chan Task]{discard: func(inbox chan Task) { close(inbox) }}
	idleWorkers atomic.Int32
)

// Go runs task on a goroutine of its own. It uses one again where it can: growing a new one's stack costs as much as a request.
func Go(task Task) {
	inbox, ok := workers.take()
	if ok {
		inbox <- task
	} else {
		go work(task)
	}
}

func work(task Task) {
	inbox := make(chan Task, 1)
	for task != nil {
		task.Run()
		task = nil
		if idleWorkers.Add(1) <= maxIdleWorkers {
			workers.put(inbox)
			task = <-inbox
		}
		idleWorkers.Add(-1)
	}
}
