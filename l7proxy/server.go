package l7proxy

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/l7proxy/internal/engine"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
	"github.com/weftnet/weft/l7proxy/internal/translate/resolve"
)

// rebindInterval is how often a port that was taken is tried again.
const rebindInterval = 2 * time.Second

// server is an engine with its metrics and its reports.
type server struct {
	config  Config
	engine  *engine.Engine
	names   *resolve.Resolver // through which tables reach the engine
	metrics *prometheus.Registry
	state   atomic.Pointer[serverState]
	applied time.Time
	loaded  func()
	extras  []*http.Server
	// refusals is nil outside a cluster.
	refusals func() []agentapi.Refusal
}

type serverState struct {
	result     *gatewayapi.Result
	bindErrors map[string]error
}

func engineConfig(config Config) engine.Config {
	return engine.Config{
		Zone:           config.Zone,
		SessionKey:     config.SessionKey,
		TrustedProxies: config.TrustedProxies,
		Logger:         config.Logger,
	}
}

func newServer(config Config, p *process, settings engine.Config) (*server, error) {
	s := &server{config: config, loaded: p.loaded, metrics: prometheus.NewRegistry()}
	s.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	s.state.Store(&serverState{})
	p.register(s.metrics, config)
	settings.Metrics, settings.Budget = s.metrics, p.memory
	if config.AccessLog != nil {
		settings.AccessLog = config.AccessLog
	}
	var err error
	s.engine, err = engine.New(settings)
	if err != nil {
		return nil, fmt.Errorf("start the proxy: %w", err)
	}
	s.names = resolve.New(resolve.Config{
		Apply: s.engine.Apply, AllowLoopback: config.NodeName == "", Servers: config.Policies.DNSServers, Log: config.Logger,
	})
	return s, nil
}

// apply returns the listeners that could not be opened.
func (s *server) apply(result *gatewayapi.Result) map[string]error {
	bindErrors := s.names.Apply(result.Table)
	previous := s.state.Swap(&serverState{result, bindErrors})
	s.applied = time.Now()
	for name, err := range bindErrors {
		if previous.bindErrors[name] == nil {
			s.config.Logger.Error("cannot open a listener; retrying", "listener", name, "error", err)
		}
	}
	s.loaded()
	return bindErrors
}

// rebind fires when it is time to apply the same Result again, and never if every listener is open.
func (s *server) rebind() <-chan time.Time {
	if len(s.state.Load().bindErrors) == 0 {
		return nil
	}
	return time.After(time.Until(s.applied.Add(rebindInterval)))
}

// answer opens the metrics and the reports.
func (s *server) answer(listenTCP, listenUnix func(string) (net.Listener, error)) error {
	metrics, reports := http.NewServeMux(), http.NewServeMux()
	for _, mux := range []*http.ServeMux{metrics, reports} {
		mux.Handle("GET /metrics", promhttp.HandlerFor(s.metrics, promhttp.HandlerOpts{}))
	}
	agentapi.Handle(reports, "GET "+agentapi.GatewaysPath, func(*http.Request) ([]agentapi.Gateway, error) {
		state := s.state.Load()
		return state.result.DescribeGateways(state.bindErrors), nil
	})
	agentapi.Handle(reports, "GET "+agentapi.RoutesPath, func(*http.Request) ([]agentapi.Route, error) {
		return s.state.Load().result.DescribeRoutes(), nil
	})
	if s.refusals != nil {
		agentapi.Handle(reports, "GET "+agentapi.RefusalsPath, func(*http.Request) ([]agentapi.Refusal, error) { return s.refusals(), nil })
	}
	reports.HandleFunc("GET "+agentapi.ProxyAlivePath, func(http.ResponseWriter, *http.Request) { s.engine.Ping() })
	agentapi.Handle(reports, "POST "+agentapi.ExplainPath, s.explain)
	if err := s.serveExtra(listenTCP, s.config.MetricsAddress, metrics); err != nil {
		return fmt.Errorf("--metrics-address: %w", err)
	}
	if err := s.serveExtra(listenUnix, s.config.Socket, reports); err != nil {
		return fmt.Errorf("--socket: %w", err)
	}
	return nil
}

// announce says that the proxy is ready.
func (s *server) announce() error {
	if s.config.ReadyFile != "" {
		if err := os.WriteFile(s.config.ReadyFile, nil, 0o644); err != nil {
			return fmt.Errorf("--ready-file: %w", err)
		}
	}
	s.config.Logger.Info("serving", "listeners", len(s.state.Load().result.Table.Listeners))
	return nil
}

func (s *server) serveExtra(listen func(string) (net.Listener, error), address string, handler http.Handler) error {
	if address == "" {
		return nil
	}
	listener, err := listen(address)
	if err != nil {
		return err
	}
	extra := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	s.extras = append(s.extras, extra)
	go func() { _ = extra.Serve(listener) }() // It ends only when drain closes it.
	return nil
}

func (s *server) drain() {
	s.names.Close()
	for _, extra := range s.extras {
		extra.Close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.config.DrainTimeout)
	defer cancel()
	s.config.Logger.Info("draining", "limit", s.config.DrainTimeout)
	if err := s.engine.Shutdown(ctx); err != nil {
		s.config.Logger.Warn("closed the connections that outlasted the drain")
	}
}
