package counter

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// DefaultTimeout is how long a request waits for the store unless told otherwise.
const DefaultTimeout = 250 * time.Millisecond

const urlForms = "use redis://HOST:PORT[/DB], redis+sentinel://HOST:PORT,.../MASTER[/DB] or redis+cluster://HOST:PORT,...; " +
	"rediss in place of redis means TLS"

// RedisConfig says where the shared store is.
type RedisConfig struct {
	// URL has one of the forms in urlForms, with USER@ or USER:PASSWORD@ before the hosts if needed.
	URL string
	// PasswordFile is read for each new connection, so a rotated Secret needs no restart.
	PasswordFile string
	// PasswordMayFollow lets that file be missing at the start.
	PasswordMayFollow bool
	// SentinelPasswordFile is for Sentinels that want a password themselves.
	SentinelPasswordFile string
	// CAFile replaces the system's roots. CertFile and KeyFile are a client certificate.
	CAFile, CertFile, KeyFile string
	Timeout                   time.Duration
	// Dial, if set, makes the TCP connections.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

var quietLibrary sync.Once

// libraryLog demotes go-redis's own lines, which repeat for every failed dial.
type libraryLog struct{}

func (libraryLog) Printf(ctx context.Context, format string, args ...any) {
	slog.DebugContext(ctx, fmt.Sprintf(format, args...))
}

// Connect checks config and returns the store. It connects in the background,
// so a store that is down does not keep the proxy from starting.
func Connect(config RedisConfig, log *slog.Logger) (*Redis, error) {
	quietLibrary.Do(func() { redis.SetLogger(libraryLog{}) })
	options, secure, err := parseURL(config.URL)
	if err != nil {
		return nil, fmt.Errorf("counter store URL: %w; %s", err, urlForms)
	}
	if err := config.addCredentials(options, secure); err != nil {
		return nil, fmt.Errorf("counter store: %w", err)
	}
	if config.Dial != nil {
		options.Dialer = config.dialer(options.TLSConfig)
	}
	options.MaxRetries = -1 // a repeated script would charge twice
	options.DialerRetries = 1
	options.ContextTimeoutEnabled = true
	options.ReadTimeout = max(config.Timeout, 3*time.Second)
	options.PoolSize, options.MinIdleConns = 64, 2
	options.PipelinePoolSize = -1 // batches use that pool too
	options.Protocol, options.DisableIdentity = 2, true
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return &Redis{
		client:  redis.NewUniversalClient(options),
		sharded: options.IsClusterMode,
		timeout: cmp.Or(config.Timeout, DefaultTimeout),
		log:     log,
		outages: outages{asked: map[string]time.Time{}},
	}, nil
}

// parseURL never quotes the whole URL, which may hold a password.
func parseURL(text string) (options *redis.UniversalOptions, secure bool, err error) {
	scheme, rest, _ := strings.Cut(text, "://")
	transport, topology, _ := strings.Cut(scheme, "+")
	if transport != "redis" && transport != "rediss" {
		return nil, false, errors.New("unknown scheme")
	}
	options = new(redis.UniversalOptions)
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		user, password, _ := strings.Cut(rest[:at], ":")
		options.Password, err = url.PathUnescape(password)
		if err != nil {
			return nil, false, errors.New("the password is not percent-encoded")
		}
		options.Username = user
		rest = rest[at+1:]
	}
	hosts, path, _ := strings.Cut(rest, "/")
	options.Addrs = strings.Split(hosts, ",")
	for _, address := range options.Addrs {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return nil, false, err
		}
	}
	switch topology {
	case "":
		if len(options.Addrs) > 1 {
			return nil, false, errors.New("several hosts need Sentinel or Cluster")
		}
	case "sentinel":
		options.MasterName, path, _ = strings.Cut(path, "/")
		if options.MasterName == "" {
			return nil, false, errors.New("the master's name is missing")
		}
	case "cluster":
		options.IsClusterMode = true
	default:
		return nil, false, errors.New("unknown scheme")
	}
	if path != "" {
		options.DB, err = strconv.Atoi(path)
		if err != nil || options.DB < 0 || options.IsClusterMode && options.DB > 0 {
			return nil, false, fmt.Errorf("%q is not a database of this store", path)
		}
	}
	return options, transport == "rediss", nil
}

func (c RedisConfig) addCredentials(options *redis.UniversalOptions, secure bool) (err error) {
	if c.PasswordFile != "" {
		if _, err := readPassword(c.PasswordFile); err != nil && !c.PasswordMayFollow {
			return err
		}
		user := options.Username
		options.CredentialsProviderContext = func(context.Context) (string, string, error) {
			password, err := readPassword(c.PasswordFile)
			return user, password, err
		}
	}
	if c.SentinelPasswordFile != "" {
		options.SentinelPassword, err = readPassword(c.SentinelPasswordFile)
		if err != nil {
			return err
		}
	}
	if secure {
		options.TLSConfig, err = c.tlsConfig()
	} else if c.CAFile != "" || c.CertFile != "" || c.KeyFile != "" {
		err = errors.New("certificates are given, but the URL does not ask for TLS; start it with rediss")
	}
	return err
}

// dialer adds TLS, which go-redis leaves to a dialer of its caller's.
func (c RedisConfig) dialer(secure *tls.Config) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := c.Dial(ctx, network, address)
		if err != nil || secure == nil {
			return conn, err
		}
		config := secure.Clone()
		config.ServerName, _, _ = net.SplitHostPort(address) // it has just been dialled
		return tls.Client(conn, config), nil
	}
}

func readPassword(file string) (string, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("read the password: %w", err)
	}
	return strings.TrimRight(string(data), "\r\n"), nil
}

func (c RedisConfig) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CAFile != "" {
		bundle, err := os.ReadFile(c.CAFile)
		if err != nil {
			return nil, fmt.Errorf("read the CA bundle: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(bundle) {
			return nil, fmt.Errorf("%s holds no PEM certificate", c.CAFile)
		}
	}
	if c.CertFile != "" || c.KeyFile != "" {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
			return &pair, err
		}
		if _, err := config.GetClientCertificate(nil); err != nil {
			return nil, fmt.Errorf("load the client certificate: %w", err)
		}
	}
	return config, nil
}
