package svcdial

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// apiServer has one Service, db/store, and fails while it has no address for it.
type apiServer struct {
	corev1client.ServiceInterface
	clusterIP atomic.Pointer[string]
}

func (s *apiServer) Services(string) corev1client.ServiceInterface { return s }

func (s *apiServer) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.Service, error) {
	if ip := s.clusterIP.Load(); ip != nil && name == "store" {
		return &corev1.Service{Spec: corev1.ServiceSpec{ClusterIP: *ip}}, nil
	}
	return nil, errors.New("unavailable")
}

func TestDialFollowsTheServiceAndOutlivesTheAPIServer(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	api := new(apiServer)
	dial := New(api)
	reaches := func(host string) bool {
		conn, err := dial(t.Context(), "tcp", net.JoinHostPort(host, port))
		return err == nil && conn.Close() == nil
	}
	for _, ip := range []string{corev1.ClusterIPNone, "127.0.0.2"} {
		api.clusterIP.Store(&ip)
		if reaches("store.db.svc") {
			t.Fatal("connected through", ip)
		}
	}
	api.clusterIP.Store(new("127.0.0.1"))
	for deadline := time.Now().Add(time.Minute); !reaches("store.db.svc"); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the new cluster IP was never used")
		}
	}
	api.clusterIP.Store(nil)
	if !reaches("store.db.svc") || !reaches("127.0.0.1") {
		t.Error("cannot connect without the API server")
	}
}
