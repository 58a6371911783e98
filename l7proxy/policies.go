package l7proxy

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter"
	"github.com/weftnet/weft/l7proxy/internal/svcdial"
	"github.com/weftnet/weft/l7proxy/internal/tracer"
	"github.com/weftnet/weft/l7proxy/internal/translate/policy"
)

// PolicyConfig is what traffic policies need from the operator. Every field is optional.
type PolicyConfig struct {
	CounterStore CounterStore
	// Attributes maps rate-limit attributes, such as auth.identity.username, to the headers that carry them.
	Attributes map[string]string
	// OTLPEndpoint is the URL of a trace collector: http or https for OTLP/HTTP, grpc or grpcs for OTLP/gRPC.
	OTLPEndpoint string
	// DNSServers resolve backends given by name. The default is those of /etc/resolv.conf.
	DNSServers []netip.AddrPort
	// ExternalNames lets routes use Services of type ExternalName.
	ExternalNames bool
}

// CounterStore is the Redis or Valkey in which all proxies count global rate limits.
type CounterStore struct {
	// URL is redis://HOST:PORT[/DB], redis+sentinel://HOST:PORT,.../MASTER[/DB] or
	// redis+cluster://HOST:PORT,..., with rediss for TLS. Without it, each process counts alone.
	URL                                string
	PasswordFile, SentinelPasswordFile string
	// CAFile replaces the system's roots. CertFile and KeyFile are a client certificate.
	CAFile, CertFile, KeyFile string
	// Timeout is how long a request waits for the store. The default is 250 ms.
	Timeout time.Duration
	// OnFailure, "allow" or "deny", is the verdict while the store does not answer. With "local", each proxy counts alone meanwhile.
	// By default a v1beta2 RateLimitPolicy denies, and other policies allow.
	OnFailure string
}

func (c *PolicyConfig) check() error {
	store := c.CounterStore
	switch verdict := policy.Verdict(store.OnFailure); {
	case !slices.Contains([]policy.Verdict{"", policy.Allow, policy.Deny, policy.Local}, verdict):
		return fmt.Errorf("--counter-store-on-failure: %q is unknown; use allow, deny or local", verdict)
	case store.Timeout < 0:
		return errors.New("--counter-store-timeout is negative; write it like 250ms")
	case store.URL == "" && store != CounterStore{}:
		return errors.New("the --counter-store-* flags have no effect without --counter-store; add it, or leave them out")
	}
	for name, header := range c.Attributes {
		if !httpguts.ValidHeaderFieldName(header) {
			return fmt.Errorf("--policy-attribute %s: %q is not a header name", name, header)
		}
	}
	return nil
}

// open connects to the store and the collector. closeAll is for after the last request.
func (c *PolicyConfig) open(proxy Config, p *process) (settings policy.Settings, closeAll func(), err error) {
	if err := c.check(); err != nil {
		return settings, nil, err
	}
	dial, err := serviceDialer(proxy)
	if err != nil {
		return settings, nil, err
	}
	store := c.CounterStore
	settings = policy.Settings{
		Counters: new(counter.Memory), PerNode: proxy.NodeName != "" && store.URL == "",
		StoreFailure: policy.Verdict(store.OnFailure), Attributes: c.Attributes,
	}
	var closers []func() error
	closeAll = func() {
		for _, closeOne := range closers {
			if err := closeOne(); err != nil {
				proxy.Logger.Warn("cannot shut down cleanly", "error", err)
			}
		}
	}
	if store.URL != "" {
		shared, err := counter.Connect(counter.RedisConfig{
			URL: store.URL, PasswordFile: store.PasswordFile, SentinelPasswordFile: store.SentinelPasswordFile,
			CAFile: store.CAFile, CertFile: store.CertFile, KeyFile: store.KeyFile, Timeout: store.Timeout, Dial: dial,
			PasswordMayFollow: settings.StoreFailure == policy.Local,
		}, proxy.Logger)
		if err != nil {
			return settings, nil, fmt.Errorf("--counter-store: %w", err)
		}
		settings.Counters, p.store = shared, shared
		if settings.StoreFailure == policy.Local {
			settings.Counters = &counter.Fallback{Shared: shared}
		}
		closers = append(closers, shared.Close)
	}
	if c.OTLPEndpoint != "" {
		spans, err := tracer.New(context.Background(), c.OTLPEndpoint, proxy.NodeName, dial)
		if err != nil {
			closeAll()
			return settings, nil, fmt.Errorf("--otlp-endpoint: %w", err)
		}
		settings.Tracer = spans
		closers = append(closers, spans.Close)
	}
	return settings, closeAll, nil
}

// serviceDialer is nil outside a cluster.
func serviceDialer(proxy Config) (svcdial.Func, error) {
	if proxy.NodeName == "" {
		return nil, nil
	}
	client, err := kube.Connect(proxy.Kubeconfig)
	if err != nil {
		return nil, err
	}
	return svcdial.New(client.CoreV1()), nil
}
