package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	// asWeft makes the test's binary act as the program.
	asWeft        = "WEFT_TEST_AS_PROGRAM"
	proxyPatience = time.Minute

	redirecting = `{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge},
  spec: {gatewayClassName: weft, listeners: [{name: http, protocol: HTTP, port: 28080}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: r},
  spec: {parentRefs: [{name: edge}], rules: [{filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}]}}
`
)

func TestMain(m *testing.M) {
	if os.Getenv(asWeft) != "" {
		main()
		return
	}
	m.Run()
}

// proxyProcess is "weft proxy" at a loopback address of its own.
type proxyProcess struct {
	*exec.Cmd
	t            *testing.T
	dir, address string
}

func newProxyProcess(t *testing.T, flags ...string) *proxyProcess {
	t.Parallel()
	p := &proxyProcess{t: t, dir: t.TempDir(), address: fmt.Sprintf("127.%d.%d.%d", 1+rand.N(250), rand.N(255), 1+rand.N(250))}
	p.must(os.WriteFile(filepath.Join(p.dir, "edge.yaml"), []byte(redirecting), 0o600))
	self, err := os.Executable()
	p.must(err)
	p.Cmd = exec.CommandContext(t.Context(), self, append([]string{
		"proxy", "-f", "edge.yaml", "--address", p.address, "--metrics-address", p.address + ":28081", "--ready-file", "ready",
	}, flags...)...)
	p.Dir, p.Env = p.dir, append(os.Environ(), asWeft+"=1")
	return p
}

func (p *proxyProcess) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *proxyProcess) start() {
	p.t.Helper()
	p.must(p.Start())
	p.t.Cleanup(func() { _ = p.Wait() }) // the test's context has killed it
	p.await("the ready file", func() bool { return os.Remove(filepath.Join(p.dir, "ready")) == nil })
}

func (p *proxyProcess) await(what string, holds func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(proxyPatience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatal("timed out waiting for", what)
		}
	}
}

func (p *proxyProcess) get(portAndPath string, status int) string {
	p.t.Helper()
	client := http.Client{
		Transport: &http.Transport{DisableKeepAlives: true}, Timeout: proxyPatience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	resp, err := client.Get("http://" + p.address + portAndPath)
	p.must(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != status {
		p.t.Fatalf("got %s (%v), want %d", resp.Status, err, status)
	}
	return string(body)
}

func (p *proxyProcess) metric(series string) (value float64) {
	p.t.Helper()
	_, rest, _ := strings.Cut(p.get(":28081/metrics", http.StatusOK), "\n"+series+" ")
	_, err := fmt.Sscan(rest, &value)
	p.must(err)
	return value
}

func TestTheProxyOutlastsALogThatIsNotReadAndThenClosed(t *testing.T) {
	p := newProxyProcess(t, "--access-log")
	reader, writer, err := os.Pipe()
	p.must(err)
	defer reader.Close()
	defer writer.Close()
	p.Stdout, p.Stderr = writer, writer
	p.start()
	dropped := func(log string) float64 { return p.metric(`weft_proxy_log_lines_dropped_total{log="` + log + `"}`) }

	p.await("lines to be dropped", func() bool {
		for range 50 {
			p.get(":28080/"+strings.Repeat("a", 30_000), http.StatusFound)
		}
		return dropped("access") > 0
	})

	p.must(reader.Close())
	p.must(os.WriteFile(filepath.Join(p.dir, "edge.yaml"), []byte(redirecting+"# edited\n"), 0o600))
	p.await("the line about the reload to be dropped", func() bool { return dropped("process") > 0 })
	before := dropped("access")
	p.get(":28080/", http.StatusFound)
	p.await("the request's line to be dropped", func() bool { return dropped("access") > before })
	p.must(p.Process.Signal(syscall.SIGTERM))
	p.must(p.Wait())
}

func TestTheAliveFileComesBackEachTimeItIsRemoved(t *testing.T) {
	p := newProxyProcess(t, "--alive-file", "alive")
	p.start()
	for range 2 {
		p.await("the alive file", func() bool { return os.Remove(filepath.Join(p.dir, "alive")) == nil })
	}
}

func TestClientsGetHalfOfTheMemoryLimit(t *testing.T) {
	p := newProxyProcess(t, "--memory-limit", "2Gi")
	p.start()
	if got := p.metric("weft_proxy_client_memory_limit_bytes"); got != 1<<30 {
		t.Errorf("they get %v bytes", got)
	}
}

func TestABadMemoryLimitIsExplained(t *testing.T) {
	const unreadable, small = "write it like 512Mi or 2Gi", "give 128Mi or more"
	for limit, want := range map[string]string{"lots": unreadable, "2GB": unreadable, "512": small, "512m": small, "-1Gi": small} {
		t.Run(limit, func(t *testing.T) {
			out, err := newProxyProcess(t, "--memory-limit="+limit).CombinedOutput()
			if err == nil || !strings.Contains(string(out), "--memory-limit") || !strings.Contains(string(out), want) {
				t.Errorf("got %v and %q, want %q", err, out, want)
			}
		})
	}
}
