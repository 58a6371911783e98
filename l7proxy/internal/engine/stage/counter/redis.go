package counter

import (
	"context"
	_ "embed"
	"fmt"
	"log/slog"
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
	failing atomic.Bool
}

// Close releases the connections.
func (r *Redis) Close() error { return r.client.Close() }

// Take implements Store in one round trip, within the configured time limit.
func (r *Redis) Take(ctx context.Context, hits []Hit) ([]Result, error) {
	// A client that hangs up must not cost a pooled connection.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.timeout)
	defer cancel()
	results := make([]Result, len(hits))
	groups := r.group(hits)
	var others errgroup.Group
	for _, group := range groups[1:] {
		others.Go(func() error { return r.run(ctx, hits, group, results) })
	}
	err := r.run(ctx, hits, groups[0], results)
	if other := others.Wait(); err == nil {
		err = other
	}
	r.note(err)
	if err != nil {
		return nil, fmt.Errorf("ask the counter store: %w", err)
	}
	return results, nil
}

// group returns the indexes of the hits that each script judges. On a Cluster a
// script reaches one slot only, so shards are asked in parallel.
func (r *Redis) group(hits []Hit) [][]int {
	groups := [][]int{nil}
next:
	for i, hit := range hits {
		for g, group := range groups {
			if !r.sharded || group == nil || hits[group[0]].Shard == hit.Shard {
				groups[g] = append(group, i)
				continue next
			}
		}
		groups = append(groups, []int{i})
	}
	return groups
}

func (r *Redis) run(ctx context.Context, hits []Hit, group []int, results []Result) error {
	keys := make([]string, 0, len(group))
	args := make([]any, 0, 4*len(group))
	for _, i := range group {
		hit := hits[i]
		period := hit.Rate.Period.Milliseconds()
		keys = append(keys, fmt.Sprintf("%s{%s}:%s:%d:%x", keyPrefix, hit.Shard, hit.Name, period, hit.Value))
		args = append(args, int(hit.Mode), hit.Rate.Limit, hit.Cost, period)
	}
	reply, err := takeScript.Run(ctx, r.client, keys, args...).Int64Slice()
	if err != nil {
		return err
	}
	if len(reply) != 3*len(group) {
		return fmt.Errorf("got %d numbers for %d counters", len(reply), len(group))
	}
	for n, i := range group {
		full, used, left := reply[3*n], reply[3*n+1], reply[3*n+2]
		results[i] = result(hits[i], full == 1, used, time.Duration(left)*time.Millisecond)
	}
	return nil
}

// note logs the start and the end of an outage, not each request in it.
func (r *Redis) note(err error) {
	if failing := err != nil; r.failing.Swap(failing) == failing {
		return
	}
	if err != nil {
		r.log.Warn("the counter store does not answer; global rate limits are not being counted", "error", err)
	} else {
		r.log.Info("the counter store answers again")
	}
}
