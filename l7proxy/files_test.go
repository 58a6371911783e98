package l7proxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

const (
	filePatience = time.Minute
	filePort     = 28080
	fileGateway  = `apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec: {gatewayClassName: any, listeners: [{name: http, protocol: HTTP, port: 28080}]}
`
)

// fileProxy is Run on a folder, at a loopback address of its own.
type fileProxy struct {
	t       *testing.T
	dir     string
	address netip.Addr
	socket  string
	config  Config // start fills in the rest
	stop    context.CancelFunc
	wait    func() error

	mu  sync.Mutex
	log bytes.Buffer
}

func newFileProxy(t *testing.T) *fileProxy {
	t.Parallel()
	return &fileProxy{t: t, dir: t.TempDir(), address: netip.AddrFrom4([4]byte{127, 1 + rand.N[byte](250), rand.N[byte](255), 1 + rand.N[byte](250)})}
}

func (p *fileProxy) Write(line []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.Write(line)
}

func (p *fileProxy) logged() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.String()
}

func (p *fileProxy) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *fileProxy) write(name string, documents ...string) string {
	p.t.Helper()
	path := filepath.Join(p.dir, name)
	p.must(os.MkdirAll(filepath.Dir(path), 0o755))
	p.must(os.WriteFile(path, []byte(strings.Join(documents, "---\n")), 0o644))
	return path
}

func (p *fileProxy) start(path string) {
	p.t.Helper()
	run, err := os.MkdirTemp("", "weft") // A socket's path has to be short.
	p.must(err)
	p.socket = filepath.Join(run, "sock")
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	p.stop, p.wait = stop, sync.OnceValue(func() error { return <-ended })
	config := p.config
	config.Files, config.Address, config.Socket, config.ReadyFile = []string{path}, p.address, p.socket, run+"/ready"
	config.DrainTimeout, config.Logger = filePatience, slog.New(slog.NewTextHandler(p, nil))
	go func() { ended <- Run(ctx, config) }()
	p.t.Cleanup(func() {
		stop()
		p.must(errors.Join(p.wait(), os.RemoveAll(run)))
	})
	p.await("the ready file", func() bool { _, err := os.Stat(run + "/ready"); return err == nil })
}

func (p *fileProxy) await(what string, holds func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(filePatience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("gave up waiting for %s; the log:\n%s", what, p.logged())
		}
	}
}

func (p *fileProxy) at(port uint16) string { return netip.AddrPortFrom(p.address, port).String() }

// fetch returns the body of a 200, and otherwise the status or the error.
func fetch(url string, config *tls.Config) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: config}, Timeout: filePatience}
	response, err := client.Get(url)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return fmt.Sprint(response.StatusCode)
	}
	return string(body)
}

func (p *fileProxy) get(path string) string { return fetch("http://"+p.at(filePort)+path, nil) }

func (p *fileProxy) awaitAnswer(path, want string) {
	p.t.Helper()
	p.await(fmt.Sprintf("%s to answer %q", path, want), func() bool { return p.get(path) == want })
}

func (p *fileProxy) awaitLog(text string) {
	p.t.Helper()
	p.await("the log to say "+text, func() bool { return strings.Contains(p.logged(), text) })
}

// backend starts a server that answers with its name, and returns its manifests.
func (p *fileProxy) backend(name string) string {
	return p.serve(name, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, name) })))
}

func (p *fileProxy) serve(name string, server *httptest.Server) string {
	p.t.Cleanup(server.Close)
	return fmt.Sprintf(`apiVersion: v1
kind: Service
metadata: {name: %[1]s}
spec: {ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: %[1]s, labels: {kubernetes.io/service-name: %[1]s}}
addressType: IPv4
ports: [{port: %[2]d}]
endpoints: [{addresses: [127.0.0.1]}]
`, name, server.Listener.Addr().(*net.TCPAddr).Port)
}

func fileRoute(name, path, backend string) string {
	return fmt.Sprintf(`apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: %s}
spec:
  parentRefs: [{name: edge}]
  rules: [{matches: [{path: {value: %s}}], backendRefs: [{name: %s, port: 80}]}]
`, name, path, backend)
}

func TestFilesReloadHoweverTheyAreSaved(t *testing.T) {
	for name, save := range map[string]func(p *fileProxy, text string){
		"in place": func(p *fileProxy, text string) { p.write("all.yaml", text) },
		"by rename": func(p *fileProxy, text string) {
			p.must(os.Rename(p.write(".new", text), p.dir+"/all.yaml"))
		},
		"with a backup": func(p *fileProxy, text string) {
			_ = os.Rename(p.dir+"/all.yaml", p.dir+"/all.yaml~") // There is none the first time.
			p.write("all.yaml", text)
		},
		"as a ConfigMap": func(p *fileProxy, text string) {
			old, _ := filepath.EvalSymlinks(p.dir + "/..data")
			version := fmt.Sprint("..", rand.Uint64())
			p.write(version+"/all.yaml", text)
			p.must(errors.Join(os.Symlink(version, p.dir+"/..next"), os.Rename(p.dir+"/..next", p.dir+"/..data"), os.RemoveAll(old)))
			_ = os.Symlink("..data/all.yaml", p.dir+"/all.yaml") // It exists after the first time.
		},
	} {
		for _, named := range []string{"all.yaml", "."} {
			t.Run(name+" "+named, func(t *testing.T) {
				p := newFileProxy(t)
				rest := fileGateway + "---\n" + p.backend("a") + "---\n" + p.backend("b") + "---\n"
				save(p, rest+fileRoute("r", "/", "a"))
				p.start(filepath.Join(p.dir, named))
				for i := range 12 {
					want := []string{"b", "a"}[i%2]
					save(p, rest+fileRoute("r", "/", want))
					p.await("the flip", func() bool {
						got := p.get("/")
						if got != "a" && got != "b" {
							t.Fatalf("a request during a reload got %q", got)
						}
						return got == want
					})
				}
			})
		}
	}
}

func TestBadEditsKeepTheLastGoodVersion(t *testing.T) {
	p := newFileProxy(t)
	p.write("base.yaml", fileGateway, p.backend("a"), p.backend("b"))
	p.write("routes/r.yaml", fileRoute("r", "/only", "a"))
	p.start(p.dir)

	p.write("routes/r.yaml", "kind: [HTTPRoute\n")
	p.awaitLog("keeping the last good configuration")
	p.awaitLog("r.yaml:")
	p.awaitAnswer("/only", "a")

	// The typo would have made the route match every path.
	p.write("routes/r.yaml", strings.Replace(fileRoute("r", "/only", "b"), "matches", "matchs", 1), fileRoute("fine", "/fine", "b"))
	p.awaitAnswer("/fine", "b")
	p.awaitLog(`did you mean \"matches\"`)
	if only, other := p.get("/only"), p.get("/other"); only != "a" || other != "404" {
		t.Errorf("after a typo /only gives %q and /other %q, want a and 404", only, other)
	}

	p.must(os.RemoveAll(p.dir + "/routes"))
	p.awaitAnswer("/only", "404")
	p.write("later/r.yaml", fileRoute("r", "/only", "b"))
	p.awaitAnswer("/only", "b")
}

func TestStoppingLetsRequestsFinish(t *testing.T) {
	p := newFileProxy(t)
	arrived, finish := make(chan struct{}), make(chan struct{})
	p.start(p.write("all.yaml", fileGateway, fileRoute("r", "/", "slow"),
		p.serve("slow", httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			close(arrived)
			<-finish
			fmt.Fprint(w, "done")
		})))))
	answer := make(chan string)
	go func() { answer <- p.get("/") }()
	<-arrived
	p.stop()
	p.await("the port to close", func() bool {
		conn, err := net.Dial("tcp", p.at(filePort))
		if err == nil {
			conn.Close()
		}
		return err != nil
	})
	close(finish)
	if got := <-answer; got != "done" {
		t.Errorf("the open request got %q", got)
	}
}

func TestATakenPortIsReportedAndRetried(t *testing.T) {
	p := newFileProxy(t)
	squatter, err := net.Listen("tcp", p.at(filePort))
	p.must(err)
	defer squatter.Close()
	path := p.write("all.yaml", fileGateway, p.backend("a"), fileRoute("r", "/", "a"))
	if err := Run(t.Context(), Config{Files: []string{path}, Address: p.address, Logger: slog.New(slog.DiscardHandler)}); err == nil || !strings.Contains(err.Error(), "address already in use") {
		t.Errorf("with no port free, Run returned %v", err)
	}

	p.write("more.yaml", strings.NewReplacer("edge", "spare", "28080", "28081").Replace(fileGateway))
	p.start(p.dir)
	gateways, err := agentapi.Get[[]agentapi.Gateway](t.Context(), agentapi.NewClient(p.socket), agentapi.GatewaysPath)
	p.must(err)
	if len(gateways) != 2 || gateways[0].Programmed || !strings.Contains(gateways[0].Reason, "address already in use") || !gateways[1].Programmed {
		t.Errorf("the report is %+v", gateways)
	}
	squatter.Close()
	p.awaitAnswer("/", "a")
}

func TestCertificatesAndAuthoritiesChangeLive(t *testing.T) {
	p := newFileProxy(t)
	right, wrong := proxytest.NewCA(t), proxytest.NewCA(t)
	backend := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.TLS.ServerName) }))
	backend.TLS = &tls.Config{Certificates: []tls.Certificate{right.Issue("inner.example")}}
	backend.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	backend.StartTLS()
	p.write("base.yaml", strings.Replace(fileGateway, "protocol: HTTP", "protocol: HTTPS, tls: {certificateRefs: [{name: cert}]}", 1),
		p.serve("secure", backend), fileRoute("r", "/", "secure"), `apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: secure}
spec:
  targetRefs: [{group: "", kind: Service, name: secure}]
  validation: {hostname: inner.example, caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}
`)
	install := func(issuer, trusted *proxytest.CA) {
		certificate, key := proxytest.PEM(t, issuer.Issue("shop.example"))
		p.write("tls.yaml", fmt.Sprintf("apiVersion: v1\nkind: Secret\nmetadata: {name: cert}\nstringData: {tls.crt: %q, tls.key: %q}\n", certificate, key),
			fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: ca}\ndata: {ca.crt: %q}\n", trusted.PEM()))
	}
	expect := func(issuer *proxytest.CA, want string) {
		p.await(want, func() bool {
			return fetch("https://"+p.at(filePort), &tls.Config{ServerName: "shop.example", RootCAs: issuer.Pool()}) == want
		})
	}
	install(right, right)
	p.start(p.dir)
	expect(right, "inner.example")
	install(wrong, right)
	expect(wrong, "inner.example")
	install(wrong, wrong)
	expect(wrong, "503")
}

func TestTheStandaloneExampleServes(t *testing.T) {
	p := newFileProxy(t)
	example, err := os.ReadFile("../examples/standalone/shop.yaml")
	p.must(err)
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "asked for ", r.URL.Path) }))
	t.Cleanup(backend.Close)
	ports := strings.NewReplacer("8080", fmt.Sprint(filePort), "8000", fmt.Sprint(backend.Listener.Addr().(*net.TCPAddr).Port))
	p.start(p.write("shop.yaml", ports.Replace(string(example))))
	p.awaitAnswer("/files/a", "asked for /a")
	p.awaitAnswer("/", "asked for /")
}

func TestRunSaysWhyItCannotStart(t *testing.T) {
	loopback := netip.MustParseAddr("127.0.0.1")
	for want, config := range map[string]Config{
		"give either -f":        {},
		"--address is required": {Files: []string{"."}},
		"standard input":        {Files: []string{"-"}, Address: loopback},
		"cannot read it":        {Files: []string{filepath.Join(t.TempDir(), "absent")}, Address: loopback},
		"each Gateway has its":  {NodeName: "node1", Address: loopback},
	} {
		if err := Run(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
