package scale

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/testenv"
)

const (
	apiAddress = "198.51.100.1"
	apiURL     = "https://" + apiAddress + ":6443"

	// Each user's token is its name.
	users = "admin,admin,0,system:masters\nnode-0,node-0,1,system:masters\nnode-1,node-1,2,system:masters\n"

	auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, users: [node-0, node-1]}]`

	kubeconfigFormat = `apiVersion: v1
kind: Config
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "` + apiURL + `", insecure-skip-tls-verify: true}}]
users: [{name: u, user: {token: %s}}]`
)

// apiServer is etcd and kube-apiserver with Weft's CRDs, in a namespace whose bridge "api" the nodes join.
type apiServer struct {
	*process
	host   *nstest.Host
	dir    string
	client *kube.Client

	audit    *bufio.Reader
	partial  []byte
	requests []request
}

// request is one of an agent's, as the audit log has it.
type request struct {
	Verb           string
	Stage          string
	RequestURI     string
	User           struct{ Username string }
	ObjectRef      struct{ Resource, Name string }
	ResponseStatus struct{ Code int }
}

// isWrite leaves out the election's.
func (r request) isWrite() bool {
	return r.Verb != "get" && r.Verb != "list" && r.Verb != "watch" && r.ObjectRef.Resource != "leases"
}

func startAPIServer(t *testing.T) *apiServer {
	s := &apiServer{host: nstest.NewHost(t), dir: t.TempDir()}
	s.host.IP("link add api type bridge\naddr add %s/24 dev api\nlink set api up", apiAddress)
	write := func(name, content string) string {
		path := filepath.Join(s.dir, name)
		must(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	key, auditLog := write("key.pem", newKey(t)), write("audit.log", "")
	start(t, s.host, s.dir+"/etcd.log", testenv.Program("etcd"), "--data-dir", s.dir+"/etcd", "--unsafe-no-fsync", "--log-level", "warn")
	s.process = start(t, s.host, s.dir+"/apiserver.log", testenv.Program("kube-apiserver"),
		"--etcd-servers", "http://127.0.0.1:2379", "--advertise-address", apiAddress, "--cert-dir", s.dir,
		"--service-cluster-ip-range", network.DefaultServiceCIDR, "--token-auth-file", write("users.csv", users),
		"--audit-policy-file", write("audit.yaml", auditPolicy), "--audit-log-path", auditLog, "--audit-log-maxsize", "1000",
		// No controller makes the namespaces' accounts.
		"--disable-admission-plugins", "ServiceAccount",
		"--service-account-issuer", apiURL, "--service-account-key-file", key, "--service-account-signing-key-file", key)
	log, err := os.Open(auditLog)
	must(t, err)
	t.Cleanup(func() { log.Close() })
	s.audit = bufio.NewReader(log)

	s.client, err = kube.NewClient(&rest.Config{
		Host: apiURL, BearerToken: "admin", TLSClientConfig: rest.TLSClientConfig{Insecure: true}, QPS: -1,
		Dial: func(ctx context.Context, kind, address string) (conn net.Conn, err error) {
			err = namespaces.Do(s.host.NS, func() (err error) {
				conn, err = new(net.Dialer).DialContext(ctx, kind, address)
				return err
			})
			return conn, err
		},
	})
	must(t, err)
	s.awaitPath("/readyz")
	s.installCRDs()
	return s
}

func newKey(t *testing.T) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))
}

func (s *apiServer) awaitPath(path string) {
	s.await(path, func() error { return s.client.KubeOVN.Get().AbsPath(path).Do(s.t.Context()).Error() })
}

func (s *apiServer) installCRDs() {
	paths, err := filepath.Glob(checkout + "/deploy/chart/crds/*.yaml")
	must(s.t, err)
	for _, path := range paths {
		must(s.t, s.client.KubeOVN.Post().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").
			SetHeader("Content-Type", "application/yaml").Body(path).Do(s.t.Context()).Error())
	}
	for _, resource := range []string{"vpcs", "subnets", "ips"} {
		s.awaitPath("/apis/kubeovn.io/v1/" + resource)
	}
}

// log returns the agents' requests so far.
func (s *apiServer) log() []request {
	for {
		piece, err := s.audit.ReadBytes('\n')
		s.partial = append(s.partial, piece...)
		if err != nil {
			return s.requests
		}
		var r request
		if err := json.Unmarshal(s.partial, &r); err != nil {
			s.t.Fatalf("read the audit log: %v", err)
		}
		s.requests, s.partial = append(s.requests, r), nil
	}
}

func count(requests []request, matches func(request) bool) (n int) {
	for _, r := range requests {
		if matches(r) {
			n++
		}
	}
	return n
}
