package netio

// maxIdleWorkers bounds the stacks that no client pays for.
const maxIdleWorkers = 512

// Task is work for a goroutine.
type Task interface{ Run() }

var workers = shelf[chan Task]{limit: maxIdleWorkers, discard: func(inbox chan Task) { close(inbox) }}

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
	for ; task != nil; task = <-inbox {
		task.Run()
		workers.put(inbox)
	}
}
