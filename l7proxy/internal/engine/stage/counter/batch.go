package counter

import (
	"context"
	"runtime"
	"sync"

	"github.com/redis/go-redis/v9"
)

// maxBatch bounds how long a call waits for the others in its batch.
const maxBatch = 64

// batches lets the calls that are made at one moment share a write and a read. No batch waits for another's answer.
type batches struct {
	mu   sync.Mutex
	open *batch
}

type batch struct {
	calls []scriptCall
	done  chan struct{}
}

type scriptCall struct {
	keys  []string
	args  []any
	reply *redis.Cmd
}

// call runs the script. The first call of a batch sends it, within its own time limit, which is the earliest.
func (r *Redis) call(ctx context.Context, keys []string, args []any) *redis.Cmd {
	if r.sharded { // a shard that fails must hold up no other
		return takeScript.Run(ctx, r.client, keys, args...)
	}
	b, place := r.batches.join(scriptCall{keys: keys, args: args})
	if place == 0 {
		runtime.Gosched()
		r.batches.seal(b)
		b.send(ctx, r.client)
	}
	<-b.done
	reply := b.calls[place].reply
	if redis.HasErrorPrefix(reply.Err(), "NOSCRIPT") {
		return takeScript.Run(ctx, r.client, keys, args...)
	}
	return reply
}

func (s *batches) join(call scriptCall) (b *batch, place int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil || len(s.open.calls) == maxBatch {
		s.open = &batch{done: make(chan struct{})}
	}
	s.open.calls = append(s.open.calls, call)
	return s.open, len(s.open.calls) - 1
}

func (s *batches) seal(b *batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == b {
		s.open = nil
	}
}

func (b *batch) send(ctx context.Context, client redis.UniversalClient) {
	defer close(b.done)
	pipeline := client.Pipeline()
	for i := range b.calls {
		c := &b.calls[i]
		c.reply = takeScript.EvalSha(ctx, pipeline, c.keys, c.args...)
	}
	_, _ = pipeline.Exec(ctx) // Each reply has its own error.
}
