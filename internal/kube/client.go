// Package kube holds the API clients, informers and status helpers that
// Weft's components share. It touches only the API server.
package kube

import (
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/kubernetes"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/version"
)

// Scheme knows the built-in kinds and kubeovn.io/v1. Other packages add their kinds from init.
// It is client-go's own, since a second would take half a MiB.
var Scheme = clientscheme.Scheme

func init() {
	utilruntime.Must(kubeovnv1.AddToScheme(Scheme))
}

// Object is a pointer to any Kubernetes object.
type Object interface {
	runtime.Object
	metav1.Object
}

// Client reaches the built-in kinds and Kube-OVN's.
type Client struct {
	kubernetes.Interface
	Config *rest.Config
	// KubeOVN serves the kubeovn.io/v1 group.
	KubeOVN rest.Interface
	// Informers are the process's shared informers.
	Informers *Informers
}

// Connect builds a Client from a kubeconfig file, or from the pod's service
// account if the path is empty. It does not contact the server.
func Connect(kubeconfig string) (*Client, error) {
	config, err := loadConfig(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("find the API server (outside a pod, pass --kubeconfig): %w", err)
	}
	config.UserAgent = "weft/" + version.Version
	// The server's priority and fairness limits us; a client-side limit would only slow pod starts.
	config.QPS = -1
	return NewClient(config)
}

func loadConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		return rest.InClusterConfig()
	}
	return clientcmd.BuildConfigFromFlags("", kubeconfig)
}

// NewClient builds a Client from config.
func NewClient(config *rest.Config) (*Client, error) {
	builtin := rest.CopyConfig(config)
	builtin.ContentType = runtime.ContentTypeProtobuf
	builtin.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	clientset, err := kubernetes.NewForConfig(builtin)
	if err != nil {
		return nil, fmt.Errorf("create the API client: %w", err)
	}
	c := &Client{Interface: clientset, Config: config}
	c.KubeOVN, err = c.Group(schema.GroupVersion{Group: "kubeovn.io", Version: "v1"})
	if err != nil {
		return nil, err
	}
	c.Informers = newInformers(c)
	return c, nil
}

// WithTransport returns a client whose own requests pass through wrap. It shares c's Informers.
func (c *Client) WithTransport(wrap func(http.RoundTripper) http.RoundTripper) (*Client, error) {
	config := rest.CopyConfig(c.Config)
	config.Wrap(wrap)
	wrapped, err := NewClient(config)
	if err != nil {
		return nil, err
	}
	wrapped.Informers = c.Informers
	return wrapped, nil
}

// ServerHost returns the API server's name or address, without the port.
func (c *Client) ServerHost() string { return c.CoreV1().RESTClient().Get().URL().Hostname() }

// Group returns a REST client for a custom group whose kinds are in Scheme.
func (c *Client) Group(gv schema.GroupVersion) (rest.Interface, error) {
	config := rest.CopyConfig(c.Config)
	config.GroupVersion = &gv
	config.APIPath = "/apis"
	config.NegotiatedSerializer = serializer.NewCodecFactory(Scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("create the client for %s: %w", gv, err)
	}
	return client, nil
}

// Typed returns a client with Get, Create, Update, UpdateStatus, Patch and
// Delete for one resource of a group, such as Typed[kubeovnv1.Vpc](c.KubeOVN, "vpcs", "").
func Typed[T any, P interface {
	*T
	Object
}](group rest.Interface, resource, namespace string) *gentype.Client[P] {
	return gentype.NewClient(resource, group, runtime.NewParameterCodec(Scheme), namespace, func() P { return new(T) })
}

// Vpcs returns the client for Vpcs.
func (c *Client) Vpcs() *gentype.Client[*kubeovnv1.Vpc] {
	return Typed[kubeovnv1.Vpc](c.KubeOVN, "vpcs", "")
}

// Subnets returns the client for Subnets.
func (c *Client) Subnets() *gentype.Client[*kubeovnv1.Subnet] {
	return Typed[kubeovnv1.Subnet](c.KubeOVN, "subnets", "")
}

// IPs returns the client for address records.
func (c *Client) IPs() *gentype.Client[*kubeovnv1.IP] {
	return Typed[kubeovnv1.IP](c.KubeOVN, "ips", "")
}

// IPPools returns the client for IPPools.
func (c *Client) IPPools() *gentype.Client[*kubeovnv1.IPPool] {
	return Typed[kubeovnv1.IPPool](c.KubeOVN, "ippools", "")
}
