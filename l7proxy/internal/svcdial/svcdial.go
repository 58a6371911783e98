// Package svcdial connects to Services by name from the host's network, where
// cluster DNS is not at hand. Giving the pod cluster DNS instead would make the
// agent depend on the very network that it has yet to set up.
//
// It reads from the API server, and opens TCP connections.
package svcdial

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

const lookupTimeout = 10 * time.Second

// Func has the signature of net.Dialer.DialContext.
type Func = func(ctx context.Context, network, address string) (net.Conn, error)

// Parse recognises NAME.NAMESPACE.svc, with or without the cluster's domain.
func Parse(host string) (namespace, name string, ok bool) {
	labels := strings.Split(host, ".")
	if len(labels) < 3 || labels[2] != "svc" {
		return "", "", false
	}
	return labels[1], labels[0], true
}

type dialer struct {
	services corev1client.ServicesGetter
	plain    net.Dialer
	lookups  singleflight.Group

	mu    sync.Mutex
	known map[string]netip.Addr
}

// New returns a dialer that asks the API server for a Service's cluster IP, and dials other hosts as usual.
// It asks again only after a failure, so connections can be made while the API server is away.
func New(services corev1client.ServicesGetter) Func {
	return (&dialer{services: services, known: map[string]netip.Addr{}}).dial
}

func (d *dialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address) // the plain dialer reports a malformed one
	if _, _, ok := Parse(host); !ok {
		return d.plain.DialContext(ctx, network, address)
	}
	d.mu.Lock()
	ip, known := d.known[host]
	d.mu.Unlock()
	if !known {
		var err error
		ip, err = d.lookup(ctx, host)
		if err != nil {
			return nil, err
		}
	}
	conn, err := d.plain.DialContext(ctx, network, net.JoinHostPort(ip.String(), port))
	if err != nil && known {
		d.refresh(context.WithoutCancel(ctx), host)
	}
	return conn, err
}

// refresh looks in the background, since the dial's time is spent, and once however many dials fail.
func (d *dialer) refresh(ctx context.Context, host string) {
	d.lookups.DoChan(host, func() (any, error) {
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		defer time.Sleep(time.Second) // a store that is down must not become load on the API server
		return d.lookup(ctx, host)
	})
}

func (d *dialer) lookup(ctx context.Context, host string) (netip.Addr, error) {
	namespace, name, _ := Parse(host)
	service, err := d.services.Services(namespace).Get(ctx, name, metav1.GetOptions{ResourceVersion: "0"})
	if err != nil {
		return netip.Addr{}, fmt.Errorf("find %s: %w", host, err)
	}
	ip, err := netip.ParseAddr(service.Spec.ClusterIP)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("the Service %s/%s has no cluster IP; name one that has, or give an address", namespace, name)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.known[host] = ip
	return ip, nil
}
