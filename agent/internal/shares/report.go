package shares

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/internal/network"
)

const (
	// Memory is how long a refusal is reported, and how often its Event is repeated.
	Memory = time.Minute
	// EventReason is that of the Events.
	EventReason = "ShareExceeded"
	// usersShown keeps a status short.
	usersShown = 5
)

// resource is how a bpf.Resource is reported. Its label is the metric's.
type resource struct{ label, name, effect string }

const dropped = "new connections are dropped and open ones carry on; make fewer, or "

var resources = map[bpf.Resource]resource{
	bpf.Flows:           {"flows", "the flow cache", "new flows stay on the slow path; raise --fast-path-flows"},
	bpf.Connections:     {"connections", "the map of Service connections", dropped + "raise --service-connections"},
	bpf.SourcePorts:     {"source_ports", "the source ports to one of a Service's endpoints", dropped + "add endpoints"},
	bpf.Affinity:        {"affinity", "the map of session affinity", "new clients get an endpoint by a hash of their address"},
	bpf.Conntrack:       {"conntrack", "conntrack", dropped + "raise net.netfilter.nf_conntrack_max"},
	bpf.MasqueradePorts: {"masquerade_ports", "the masquerade ports to one destination", dropped + "spread them over more addresses"},
	bpf.ServiceMaps: {
		"service_maps", "the maps of Services", "changes that add ports, endpoints or source ranges wait; raise --service-backends",
	},
}

// Reporter names the users that have had their share. Report is for one goroutine at a time.
type Reporter struct {
	Node string
	// Record returns the record with a logical port's name, or nil.
	Record func(port string) *network.Record
	// Service returns a reference to a Service, or nil.
	Service func(namespace, name string) *corev1.ObjectReference
	Warn    func(object *corev1.ObjectReference, message string)

	mu sync.Mutex
	// warned holds when each present finding's Event was last recorded.
	warned   map[finding]time.Time
	messages map[finding]string
}

// finding is one user that is refused one resource.
type finding struct {
	resource resource
	user     string
}

// Report records Events for the refusals, and returns them as the error of a health check.
func (r *Reporter) Report(refusals []bpf.Refusal, now time.Time) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	warned, messages := map[finding]time.Time{}, map[finding]string{}
	for _, refusal := range refusals {
		user, object := r.identify(refusal)
		f := finding{resources[refusal.Resource], user}
		if _, done := messages[f]; done || user == "" {
			continue
		}
		messages[f] = fmt.Sprintf("%s has had its share of %s on %s, so %s", user, f.resource.name, r.Node, f.resource.effect)
		warned[f] = r.warned[f]
		if object != nil && now.Sub(warned[f]) >= Memory {
			r.Warn(object, messages[f])
			warned[f] = now
		}
	}
	r.warned, r.messages = warned, messages
	lines := slices.Sorted(maps.Values(messages))
	if more := len(lines) - usersShown; more > 0 {
		lines = append(lines[:usersShown], fmt.Sprintf("and %d more", more))
	}
	if len(lines) == 0 {
		return nil
	}
	return errors.New(strings.Join(lines, "\n"))
}

// Concerning returns what the last Report said of the pod with a logical port, of its namespace and of its VPC.
func (r *Reporter) Concerning(port string) (messages []string) {
	var users []string
	for _, level := range []bpf.Level{bpf.LevelClient, bpf.LevelNamespace, bpf.LevelVpc} {
		user, _ := r.identify(bpf.Refusal{Port: port, Level: level})
		users = append(users, user)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for f, message := range r.messages {
		if slices.Contains(users, f.user) {
			messages = append(messages, message)
		}
	}
	slices.Sort(messages)
	return messages
}

// identify returns the user's name, which is empty if it has gone, and the object that gets the Event, if any.
func (r *Reporter) identify(refusal bpf.Refusal) (user string, object *corev1.ObjectReference) {
	var client, namespace, vpc, callers string
	switch record := r.Record(refusal.Port); {
	case record != nil && record.Pod != "":
		client, namespace, vpc = "Pod "+record.Namespace+"/"+record.Pod, record.Namespace, "Vpc "+record.Vpc
		object = &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: record.Pod, UID: record.PodUID}
	case refusal.Service != "":
		var name string
		namespace, name, _ = strings.Cut(refusal.Service, "/")
		client, vpc = "Service "+refusal.Service, "the VPC of Service "+refusal.Service
		object = r.Service(namespace, name)
		if refusal.Source.IsValid() {
			client = fmt.Sprintf("client %s of %s", refusal.Source, client)
			callers = "outside traffic to "
		}
	case refusal.Port != "":
		client = "port " + refusal.Port
	case refusal.Veth == 0:
		client = "client " + refusal.Source.String()
	}
	switch {
	case refusal.Level == bpf.LevelNamespace && namespace != "":
		return callers + "namespace " + namespace, object
	case refusal.Level == bpf.LevelVpc:
		return callers + cmp.Or(vpc, client), object
	}
	return client, object
}

var exceededMetric = prometheus.NewDesc("weft_share_exceeded",
	"1 for each pod, namespace, VPC, Service or client that has been refused something of this node's in the last minute.",
	[]string{"resource", "user"}, nil)

// Describe implements prometheus.Collector.
func (r *Reporter) Describe(out chan<- *prometheus.Desc) { out <- exceededMetric }

// Collect implements prometheus.Collector.
func (r *Reporter) Collect(out chan<- prometheus.Metric) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for f := range r.warned {
		out <- prometheus.MustNewConstMetric(exceededMetric, prometheus.GaugeValue, 1, f.resource.label, f.user)
	}
}
