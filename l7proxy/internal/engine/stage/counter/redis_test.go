package counter

import (
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter/redistest"
	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

func admin(t *testing.T, server *redistest.Server) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: server.Address, ReadTimeout: time.Minute})
	t.Cleanup(func() { client.Close() })
	return client
}

func must(t *testing.T, cmd redis.Cmder) {
	t.Helper()
	if cmd.Err() != nil {
		t.Fatal(cmd.String())
	}
}

func answers(t *testing.T, store Store) func() bool {
	return func() bool {
		_, err := store.Take(t.Context(), []Hit{hit("probe", 1, Aligned)})
		return err == nil
	}
}

func writeFile(t *testing.T, data []byte) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestARequestIsOneCommandAndEveryKeyExpires(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	store, client := connect(t, RedisConfig{URL: "redis://" + server.Address}), admin(t, server)
	hits := []Hit{hit("a", 50, Aligned), hit("b", 50, Opened), hit("c", 50, Opened)}
	hits[2].Shard, hits[2].Value = "policy", Value{}.With([]byte("secret-token"))
	take(t, store, hits...) // loads the script
	must(t, client.ConfigResetStat(t.Context()))
	for range 10 {
		take(t, store, hits...)
	}
	if stats := client.Info(t.Context(), "commandstats").Val(); !strings.Contains(stats, "cmdstat_evalsha:calls=10,") || strings.Contains(stats, "cmdstat_eval:") {
		t.Errorf("want ten calls of the loaded script, got:\n%s", stats)
	}
	keys := client.Keys(t.Context(), "*").Val()
	for _, key := range keys {
		if client.TTL(t.Context(), key).Val() <= 0 || strings.Contains(key, "secret") {
			t.Errorf("key %s never expires, or shows its value", key)
		}
	}
	if len(keys) != 3 {
		t.Errorf("got the keys %v, want three", keys)
	}
}

func TestCallsThatShareABatchGetTheirOwnAnswers(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	store := connect(t, RedisConfig{URL: "redis://" + server.Address})
	// In the first round the server lacks the script.
	for round := range int64(3) {
		var callers sync.WaitGroup
		for i := range int64(3 * maxBatch) {
			callers.Go(func() {
				results, err := store.Take(t.Context(), []Hit{hit(fmt.Sprint(i), 10+i, Opened)})
				if err != nil || results[0].Remaining != 9+i-round {
					t.Errorf("round %d, caller %d: got %+v, %v", round, i, results, err)
				}
			})
		}
		callers.Wait()
	}
}

func TestAFrozenOrDeadStoreFailsAndRecovers(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	works := answers(t, connect(t, RedisConfig{URL: "redis://" + server.Address, Timeout: 200 * time.Millisecond}))
	fails := func() bool { return !works() }
	eventually(t, "a first answer", works)
	server.Signal(syscall.SIGSTOP)
	eventually(t, "the time limit", fails)
	server.Signal(syscall.SIGCONT)
	eventually(t, "an answer after the thaw", works)
	server.Stop()
	eventually(t, "a failure", fails)
	server.Restart()
	eventually(t, "an answer after the restart", works)
}

func TestTLSAndPassword(t *testing.T) {
	t.Parallel()
	ca := proxytest.NewCA(t)
	cert, key := proxytest.PEM(t, ca.Issue("localhost"))
	good := RedisConfig{
		PasswordFile: writeFile(t, []byte("p@ss\n")),
		CAFile:       writeFile(t, ca.PEM()), CertFile: writeFile(t, cert), KeyFile: writeFile(t, key),
	}
	server := redistest.Start(t, "port 0", "tls-port PORT", "requirepass p@ss",
		"tls-cert-file "+good.CertFile, "tls-key-file "+good.KeyFile, "tls-ca-cert-file "+good.CAFile)
	host := strings.Replace(server.Address, "127.0.0.1", "localhost", 1)
	good.URL = "rediss://" + host + "/2"
	for name, test := range map[string]struct {
		edit  func(*RedisConfig)
		works bool
	}{
		"password in a file":     {func(*RedisConfig) {}, true},
		"password in the URL":    {func(c *RedisConfig) { c.URL, c.PasswordFile = "rediss://default:p%40ss@"+host, "" }, true},
		"own dialer":             {func(c *RedisConfig) { c.Dial = new(net.Dialer).DialContext }, true},
		"own dialer, wrong name": {func(c *RedisConfig) { c.Dial, c.URL = new(net.Dialer).DialContext, "rediss://"+server.Address }, false},
		"wrong password":         {func(c *RedisConfig) { c.PasswordFile = writeFile(t, []byte("other")) }, false},
		"wrong CA":               {func(c *RedisConfig) { c.CAFile = writeFile(t, proxytest.NewCA(t).PEM()) }, false},
		"wrong name":             {func(c *RedisConfig) { c.URL = "rediss://" + server.Address }, false},
		"no client certificate":  {func(c *RedisConfig) { c.CertFile, c.KeyFile = "", "" }, false},
	} {
		config := good
		test.edit(&config)
		if answers(t, connect(t, config))() != test.works {
			t.Errorf("%s: works is %t", name, !test.works)
		}
	}
}

func TestSentinelFailoverKeepsTheCount(t *testing.T) {
	t.Parallel()
	master := redistest.Start(t)
	at := strings.Replace(master.Address, ":", " ", 1)
	replica := redistest.Start(t, "replicaof "+at)
	eventually(t, "the replica", func() bool { return strings.Contains(admin(t, master).Info(t.Context()).Val(), "state=online") })
	sentinel := redistest.Start(t, "sentinel monitor main "+at+" 1", "sentinel down-after-milliseconds main 30000", "requirepass watch")
	store := connect(t, RedisConfig{URL: "redis+sentinel://" + sentinel.Address + "/main", SentinelPasswordFile: writeFile(t, []byte("watch"))})
	take(t, store, hit("x", 1, Opened))
	eventually(t, "the count to be copied", func() bool { return admin(t, replica).DBSize(t.Context()).Val() == 1 })

	watcher := redis.NewSentinelClient(&redis.Options{Addr: sentinel.Address, Password: "watch"})
	defer watcher.Close()
	eventually(t, "a failover to start", func() bool { return watcher.Failover(t.Context(), "main").Err() == nil })
	eventually(t, "the new master", func() bool {
		return strings.Join(watcher.GetMasterAddrByName(t.Context(), "main").Val(), ":") == replica.Address
	})
	master.Stop()
	eventually(t, "an answer from the new master", answers(t, store))
	if !take(t, store, hit("x", 1, Opened))[0].Full {
		t.Error("the count was lost")
	}
}

func TestClusterSpreadsShards(t *testing.T) {
	t.Parallel()
	const slots = 16384
	var nodes []*redis.Client
	for i := range 2 {
		bus := proxytest.FreePort(t)
		node := admin(t, redistest.Start(t, "cluster-enabled yes", "cluster-port "+strconv.Itoa(bus)))
		must(t, node.ClusterAddSlotsRange(t.Context(), i*slots/2, (i+1)*slots/2-1))
		for _, other := range nodes {
			host, port, _ := strings.Cut(node.Options().Addr, ":")
			must(t, other.Do(t.Context(), "cluster", "meet", host, port, bus))
		}
		nodes = append(nodes, node)
	}
	for _, node := range nodes {
		eventually(t, "the cluster", func() bool { return strings.Contains(node.ClusterInfo(t.Context()).Val(), "cluster_state:ok") })
	}
	store := connect(t, RedisConfig{URL: "redis+cluster://" + nodes[0].Options().Addr})
	var hits []Hit
	for i := range 16 {
		hits = append(hits, Hit{Shard: fmt.Sprint("route", i%8), Name: fmt.Sprint(i), Rate: Rate{int64(i + 2), century}, Cost: 1})
	}
	take(t, store, hits...)
	for i, got := range take(t, store, hits...) {
		if got.Full || got.Remaining != int64(i) {
			t.Errorf("counter %d: got %+v", i, got)
		}
	}
	for _, node := range nodes {
		if node.DBSize(t.Context()).Val() == 0 {
			t.Error("a node holds no counter")
		}
	}
	// The first counter is now full, and what its shard refuses costs the other shards nothing.
	for range 3 {
		take(t, store, hits...)
	}
	if got := take(t, store, hits[15])[0]; got.Remaining != 14 {
		t.Errorf("after refusals by another shard: got %+v", got)
	}
}

func TestBadSettingsAreExplainedWithoutThePassword(t *testing.T) {
	for want, config := range map[string]RedisConfig{
		"unknown scheme":           {URL: "http://:hunter2@localhost:1"},
		"missing port":             {URL: "redis://:hunter2@localhost"},
		"need Sentinel or Cluster": {URL: "redis://localhost:1,localhost:2"},
		"master's name":            {URL: "redis+sentinel://localhost:1"},
		"not a database":           {URL: "redis+cluster://localhost:1/3"},
		"not percent-encoded":      {URL: "redis://:hunter2%@localhost:1"},
		"start it with rediss":     {URL: "redis://localhost:1", CAFile: "ca.pem"},
		"no PEM certificate":       {URL: "rediss://localhost:1", CAFile: writeFile(t, nil)},
		"read the password":        {URL: "redis://localhost:1", PasswordFile: filepath.Join(t.TempDir(), "absent")},
	} {
		if _, err := Connect(config, slog.Default()); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
