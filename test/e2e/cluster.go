// Package e2e tests Weft in the lab, with real packets. This and the other
// files that are not tests are the harness; like the lab, it is not a stable API.
//
// A test starts with New, or with Disruptive if it restarts or reconfigures
// anything that others use. Whatever it creates through the Cluster is removed
// when it ends. Helpers that return no error fail the test themselves.
package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/test/lab"
)

// Patience bounds every wait. It suits an overloaded machine and says nothing about speed.
const Patience = 2 * time.Minute

// Scheme holds the client's types. A test file may add to it from init.
var Scheme = runtime.NewScheme()

// Cluster is one test's view of the lab.
type Cluster struct {
	T      *testing.T
	Lab    *lab.Lab
	Client client.Client

	suffix string
	owned  *owned
}

// RESTConfig reaches the lab's API server as its administrator.
func RESTConfig() (*rest.Config, error) {
	config, err := clientcmd.BuildConfigFromFlags("", lab.Kubeconfig)
	if err != nil {
		return nil, err
	}
	config.Dial = lab.Control.Netns().DialContext
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	config.QPS = -1
	return config, nil
}

var connect = sync.OnceValues(newClient)

func newClient() (client.Client, error) {
	log.SetLogger(logr.Discard())
	config, err := RESTConfig()
	if err := errors.Join(err, clientgoscheme.AddToScheme(Scheme), kubeovnv1.AddToScheme(Scheme)); err != nil {
		return nil, err
	}
	return client.New(config, client.Options{Scheme: Scheme})
}

// New starts a test that runs in parallel with others.
func New(t *testing.T) *Cluster {
	t.Helper()
	t.Parallel()
	return open(t)
}

// Disruptive starts a test that has the lab to itself, and that does not end
// until the lab is ready again. Only a top-level test may call it.
func Disruptive(t *testing.T) *Cluster {
	t.Helper()
	c := open(t)
	t.Cleanup(func() {
		if err := c.Lab.WaitReady(context.Background()); err != nil {
			t.Errorf("the lab did not recover: %v", err)
		}
	})
	return c
}

// Full reports whether the slow tests are wanted, as under `make test-full`.
func Full() bool { return os.Getenv("WEFT_TEST_FULL") == "1" }

// Slow leaves the test to `make test-full`. Call it before New or Disruptive.
func Slow(t *testing.T) {
	t.Helper()
	if !Full() {
		t.Skip("slow; runs with WEFT_TEST_FULL=1")
	}
}

func open(t *testing.T) *Cluster {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("the lab needs root")
	}
	l, err := lab.Open()
	if err != nil {
		t.Fatal(err)
	}
	kube, err := connect()
	if err != nil {
		t.Fatal(err)
	}
	c := &Cluster{T: t, Lab: l, Client: kube, suffix: strings.ToLower(rand.Text()[:5]), owned: new(owned)}
	started := time.Now()
	t.Cleanup(func() {
		if t.Failed() {
			c.logDiagnosis(started)
		}
		c.removeOwned()
	})
	return c
}

// Run runs a subtest. What the subtest creates is removed when it ends.
// Pods and hosts report to the test that looked them up; In rebinds them.
func (c *Cluster) Run(name string, test func(c *Cluster)) {
	c.T.Helper()
	c.T.Run(name, func(t *testing.T) {
		sub := *c
		sub.T, sub.owned = t, new(owned)
		t.Cleanup(sub.removeOwned)
		test(&sub)
	})
}

// Context outlasts the test, so that it serves in clean-ups too.
func (c *Cluster) Context() context.Context { return context.Background() }

// Name makes a name that no other test or run uses. The same base always gives a test the same name.
func (c *Cluster) Name(base string) string { return base + "-" + c.suffix }

// Must fails the test at once on an error.
func (c *Cluster) Must(err error) {
	c.T.Helper()
	if err != nil {
		c.T.Fatal(err)
	}
}

// Eventually waits until check returns nil.
func (c *Cluster) Eventually(what string, check func() error) {
	c.T.Helper()
	if err := poll(check); err != nil {
		c.T.Fatalf("waited %s for %s: %v", patience(), what, err)
	}
}

// patience is Patience, unless WEFT_TEST_PATIENCE sets another, such as 20s, for a test that is being debugged.
func patience() time.Duration {
	if wanted, err := time.ParseDuration(os.Getenv("WEFT_TEST_PATIENCE")); err == nil {
		return wanted
	}
	return Patience
}

func poll(check func() error) error {
	deadline := time.Now().Add(patience())
	for pause := 50 * time.Millisecond; ; pause = min(pause*3/2, time.Second) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

// Repository returns a file of the checkout, given its path from the top.
func (c *Cluster) Repository(path string) string {
	c.T.Helper()
	source, err := lab.FindSource()
	c.Must(err)
	return filepath.Join(source.Root, path)
}

// ReadFile returns the text of a file of the checkout.
func (c *Cluster) ReadFile(path string) string {
	c.T.Helper()
	data, err := os.ReadFile(c.Repository(path))
	c.Must(err)
	return string(data)
}

func (c *Cluster) logDiagnosis(since time.Time) {
	logs, _ := lab.Output(c.Lab.Kubectl(c.Context(), "logs", "--namespace", lab.Namespace, "--selector", agentSelector,
		"--all-containers", "--prefix", "--tail", "15", "--since-time", since.Format(time.RFC3339)))
	c.T.Logf("the agents' last lines:\n%s", logs)
}
