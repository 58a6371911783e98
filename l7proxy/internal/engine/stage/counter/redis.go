package counter

import (
	"context"
	_ "embed"
	"encoding/hex"
	"fmt"
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
)

// keyPrefix carries the version of the keys' format.
const keyPrefix = "weft:1:"

//go:embed take.lua
var takeSource string

var takeScript = redis.NewScript(takeSource)

// Redis is a Store that all nodes share, on Redis or Valkey.
type Redis struct {
	client  redis.UniversalClient
	sharded bool
	timeout time.Duration
	log     *slog.Logger

	batches  batches
	outages  outages
	failures atomic.Uint64
	closed   atomic.Bool
}

// Close releases the connections.
func (r *Redis) Close() error {
	r.closed.Store(true)
	return r.client.Close()
}

// Take implements Store in one round trip, within the configured time limit. Once it has failed, it fails at once.
func (r *Redis) Take(ctx context.Context, hits []Hit) ([]Result, error) {
	// A client that hangs up must not cost a pooled connection.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.timeout)
	defer cancel()
	results, err := r.take(ctx, hits)
	if err != nil {
		r.failures.Add(1)
		return nil, fmt.Errorf("ask the counter store: %w", err)
	}
	return results, nil
}

// take asks the shards of a Cluster in parallel, since a script reaches one slot only.
func (r *Redis) take(ctx context.Context, hits []Hit) ([]Result, error) {
	if !r.sharded {
		return r.ask(ctx, "", hits)
	}
	byShard := map[string][]int{}
	for i, hit := range hits {
		byShard[hit.Shard] = append(byShard[hit.Shard], i)
	}
	results := make([]Result, len(hits))
	charged := make(chan []Hit, len(byShard))
	var shards errgroup.Group
	for shard, indexes := range byShard {
		shards.Go(func() error {
			own := make([]Hit, len(indexes))
			for n, i := range indexes {
				own[n] = hits[i]
			}
			answers, err := r.ask(ctx, shard, own)
			for n := range answers {
				results[indexes[n]] = answers[n]
			}
			if err == nil && !refuses(own, answers) {
				charged <- refunds(own, answers)
			}
			return err
		})
	}
	err := shards.Wait()
	close(charged)
	if err == nil && refuses(hits, results) {
		for undo := range charged {
			_, _ = r.run(ctx, undo) // the verdict stands
		}
	}
	return results, err
}

func refuses(hits []Hit, results []Result) bool {
	for i, result := range results {
		if result.Full && hits[i].Mode != Shadow {
			return true
		}
	}
	return false
}

func refunds(hits []Hit, results []Result) []Hit {
	for i := range hits {
		hits[i].Mode = refund
		if results[i].Full {
			hits[i].Cost = 0
		}
	}
	return hits
}

func (r *Redis) ask(ctx context.Context, shard string, hits []Hit) ([]Result, error) {
	if r.outages.covers(shard) {
		return nil, errCutOff
	}
	results, err := r.run(ctx, hits)
	if err != nil {
		r.cutOff(shard, hits, err)
	}
	return results, err
}

func (r *Redis) run(ctx context.Context, hits []Hit) ([]Result, error) {
	keys := make([]string, 0, len(hits))
	args := make([]any, 0, 4*len(hits))
	for _, hit := range hits {
		period := hit.Rate.Period.Milliseconds()
		value := hex.EncodeToString(hit.Value[:])
		keys = append(keys, keyPrefix+"{"+hit.Shard+"}:"+hit.Name+":"+strconv.FormatInt(period, 10)+":"+value)
		args = append(args, int(hit.Mode), hit.Rate.Limit, hit.Cost, period)
	}
	reply, err := r.call(ctx, keys, args).Int64Slice()
	if err != nil {
		return nil, err
	}
	if len(reply) != 3*len(hits) {
		return nil, fmt.Errorf("got %d numbers for %d counters", len(reply), len(hits))
	}
	results := make([]Result, len(hits))
	for i, hit := range hits {
		full, used, left := reply[3*i], reply[3*i+1], reply[3*i+2]
		results[i] = result(hit, full == 1, used, time.Duration(left)*time.Millisecond)
	}
	return results, nil
}
