package l7proxy

import (
	"context"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter"
	"github.com/weftnet/weft/l7proxy/internal/process/logqueue"
	"github.com/weftnet/weft/l7proxy/internal/source/files"
)

const (
	// lastFlush is how long an ending proxy waits for a log's reader.
	lastFlush  = 2 * time.Second
	aliveEvery = time.Second
)

// Log is a stream of lines that never blocks its writers. What its reader does not take in time is dropped and counted.
type Log struct{ *logqueue.Writer }

// NewLog returns a Log on w.
func NewLog(w io.Writer) *Log { return &Log{logqueue.New(w)} }

// Close waits a moment for the last lines to be written.
func (l *Log) Close() { l.Flush(lastFlush) }

// process is what outlives an engine, of which a proxy in a cluster may have several in turn.
type process struct {
	memory *budget.Budget
	// store is nil without a shared one, and files in a cluster.
	store *counter.Redis
	files *files.Source
	// loaded is called whenever a table has been applied.
	loaded func()
}

func (p *process) register(registry prometheus.Registerer, config Config) {
	flag := map[bool]float64{true: 1}
	for name, log := range map[string]*Log{"access": config.AccessLog, "process": config.Log} {
		if log != nil {
			registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
				Name: "weft_proxy_log_lines_dropped_total", ConstLabels: prometheus.Labels{"log": name},
				Help: "Lines that the log's reader did not take in time, by log: access or process.",
			}, func() float64 { return float64(log.Dropped()) }))
		}
	}
	registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "weft_proxy_reload_refused", Help: "1 while the proxy serves an earlier version of files whose latest it has refused.",
	}, func() float64 { return flag[p.files != nil && p.files.Stale()] }))
	if p.store != nil {
		registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "weft_proxy_counter_store_failing", Help: "1 while the store of global rate limits, or a shard of it, is cut off.",
		}, func() float64 { return flag[p.store.Failing()] }))
		registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "weft_proxy_counter_store_failures_total", Help: "Requests that were not counted in that store because it failed.",
		}, func() float64 { return float64(p.store.Failures()) }))
	}
}

// keepAlive makes the file anew whenever it is gone, for as long as the proxy could take a connection.
func (p *process) keepAlive(ctx context.Context, path string, log *slog.Logger) {
	for tick := time.Tick(aliveEvery); ; {
		p.memory.Ping()
		if err := os.WriteFile(path, nil, 0o644); err != nil {
			log.Warn("cannot write --alive-file", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}
