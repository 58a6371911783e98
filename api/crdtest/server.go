package crdtest

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/weftnet/weft/test/testenv"
)

const startTimeout = 5 * time.Minute

// Server is a real kube-apiserver with its etcd. It listens on loopback, needs no root, and ends with the test.
type Server struct {
	url    string
	client *http.Client
	dir    string
}

// StartServer returns once the server serves all the CRDs.
func StartServer(t *testing.T, crds []apiextensionsv1.CustomResourceDefinition) *Server {
	t.Helper()
	ports := freePorts(t, 3)
	etcd, peer := "http://127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1]
	s := &Server{url: "https://127.0.0.1:" + ports[2], dir: t.TempDir()}
	token, key := rand.Text(), s.write(t, "key.pem", newKey(t))
	s.start(t, "etcd", "--data-dir", s.dir+"/data", "--unsafe-no-fsync", "--log-level", "warn",
		"--listen-client-urls", etcd, "--advertise-client-urls", etcd, "--listen-peer-urls", peer)
	s.start(t, "kube-apiserver", "--etcd-servers", etcd, "--cert-dir", s.dir,
		"--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", ports[2], "--endpoint-reconciler-type", "none",
		"--token-auth-file", s.write(t, "users.csv", []byte(token+",admin,0,system:masters\n")),
		"--service-cluster-ip-range", "10.96.0.0/24", "--disable-admission-plugins", "NamespaceLifecycle",
		"--service-account-issuer", s.url, "--service-account-key-file", key, "--service-account-signing-key-file", key)

	var err error
	// The server makes a certificate for itself.
	s.client, err = rest.HTTPClientFor(&rest.Config{Host: s.url, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	must(t, err)
	s.await(t, "/readyz")
	for _, crd := range crds {
		if status := s.post(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", encode(t, crd)); status != nil {
			t.Fatalf("create the CRD %s: %s", crd.Name, status.Message)
		}
	}
	for _, crd := range crds {
		s.await(t, collection(crd, crd.Spec.Versions[0].Name))
	}
	return s
}

// Judge creates an object, given as JSON, in a dry run. It returns why the server refuses the object, or nil.
func (s *Server) Judge(t *testing.T, crd apiextensionsv1.CustomResourceDefinition, version string, object []byte) *metav1.Status {
	t.Helper()
	status := s.post(t, collection(crd, version)+"?dryRun=All&fieldValidation=Strict", object)
	if status != nil && status.Code != http.StatusUnprocessableEntity && status.Code != http.StatusBadRequest {
		t.Fatalf("the API server gave no verdict on %s: %s", object, status.Message)
	}
	return status
}

func collection(crd apiextensionsv1.CustomResourceDefinition, version string) string {
	path := "/apis/" + crd.Spec.Group + "/" + version + "/"
	if crd.Spec.Scope == apiextensionsv1.NamespaceScoped {
		path += "namespaces/default/"
	}
	return path + crd.Spec.Names.Plural
}

// post returns nil if the object was created.
func (s *Server) post(t *testing.T, path string, object []byte) *metav1.Status {
	t.Helper()
	response, err := s.client.Post(s.url+path, "application/json", bytes.NewReader(object))
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	if response.StatusCode == http.StatusCreated {
		return nil
	}
	status := new(metav1.Status)
	must(t, json.Unmarshal(body, status))
	return status
}

func (s *Server) await(t *testing.T, path string) {
	t.Helper()
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(100 * time.Millisecond) {
		err := s.get(path)
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
			t.Fatalf("wait for the API server's %s: %v; its log:\n%s", path, err, log)
		}
	}
}

func (s *Server) get(path string) error {
	response, err := s.client.Get(s.url + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the status is %s", response.Status)
	}
	return nil
}

func (s *Server) start(t *testing.T, program string, args ...string) {
	t.Helper()
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(t, err)
	defer log.Close()
	cmd := exec.CommandContext(t.Context(), testenv.Program(program), args...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v; run 'hack/tools.sh unit'", err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test's context has killed it.
}

func (s *Server) write(t *testing.T, name string, content []byte) (path string) {
	t.Helper()
	path = filepath.Join(s.dir, name)
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func freePorts(t *testing.T, n int) []string {
	t.Helper()
	ports := make([]string, n)
	for i := range ports {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		must(t, err)
		defer listener.Close() // All stay open until the last is chosen, so that they differ.
		ports[i] = strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	}
	return ports
}

func newKey(t *testing.T) []byte {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	must(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})
}

func encode[T any](t *testing.T, value T) []byte {
	t.Helper()
	data, err := json.Marshal(value)
	must(t, err)
	return data
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
