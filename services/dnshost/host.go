// Package dnshost is the agent's part in filtering DNS. It works out which names belong to which VPC, stores that
// for the node's filters, keeps the network namespace that they listen in, and has eBPF send them the queries.
//
// Nothing is set up while the default VPC is the only one. What is set up outlives the agent. The package reads
// the API server, and touches the filter's file and the kernel: eBPF, one namespace and its veth.
package dnshost

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/nodeview"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/services/dnsfilter"
	"github.com/weftnet/weft/services/service"
)

const repairInterval = 5 * time.Second

// Config holds the inputs of a node's Host.
type Config struct {
	Informers *kube.Informers
	View      *nodeview.View
	Services  service.Settings
	// Filter is the agent's own, whose folder and namespace are used.
	Filter *dnsfilter.Filter
	// Program writes the eBPF maps.
	Program func(bpf.DNSFilter) error
	// PortVpcs returns the VPCs of the pods that have a port on the node.
	PortVpcs func(context.Context) ([]string, error)
}

// Host is not safe for concurrent use.
type Host struct {
	Config
	names   *directory
	wake    kube.Trigger
	connect func(namespace string, filter *bpf.DNSFilter) error
	// stored is the plan in the file, and routes are what eBPF was last given.
	stored dnsfilter.Plan
	routes bpf.DNSFilter
	// repaired is when the kernel's part was last checked.
	repaired time.Time
}

// New returns a Host that follows the cluster until ctx ends. The view must have synced.
func New(ctx context.Context, config Config) *Host {
	h := &Host{Config: config, wake: kube.NewTrigger(), connect: connect}
	// With no plan to go on from, ports are given out afresh.
	if plan, err := dnsfilter.ReadPlan(config.Filter.Dir); err == nil {
		h.stored = *plan
	}
	h.names = watchDirectory(ctx, config.Informers, config.Services.Shared, func() {
		if len(h.View.Networks().Vpcs) > 1 {
			h.wake.Fire()
		}
	})
	config.View.NotifyModel(h.wake.Fire)
	return h
}

// Wake fires when Sync should be called.
func (h *Host) Wake() <-chan struct{} { return h.wake }

// Sync stores the plan, and sends queries to a listener only once the agent's own filter has opened it.
func (h *Host) Sync(ctx context.Context) error {
	if err := kube.WaitForSync(ctx, h.names.handlers); err != nil {
		return err
	}
	model := h.View.Networks()
	p := planner{model: model, before: h.stored, plan: dnsfilter.Plan{Format: h.stored.Format, LastPort: h.stored.LastPort}}
	if len(model.Vpcs) > 1 {
		vpcs, err := h.localVpcs(ctx)
		if err != nil {
			return err
		}
		h.planServices(&p, vpcs)
	}
	if len(p.plan.Listeners) == 0 {
		h.names.forget()
		return h.withdraw()
	}
	p.plan.Directory = h.names.current(model)
	var err error
	if !reflect.DeepEqual(p.plan, h.stored) || !dnsfilter.Stored(h.Filter.Dir) {
		err = p.plan.Store(h.Filter.Dir)
	}
	if err != nil {
		return err
	}
	h.stored = p.plan
	return h.route(p.routes)
}

func (h *Host) planServices(p *planner, vpcs []string) {
	node := service.Locality{Name: h.View.NodeName(), AddressesOf: noAddresses, IsNode: func(netip.Addr) bool { return false }}
	if object, found := h.View.OwnNode(); found {
		node.Zone = object.Labels[corev1.LabelTopologyZone]
	}
	for _, name := range h.Services.Shared {
		if object, found := h.names.services.Get(name.Namespace, name.Name); found {
			resolved, _ := service.Resolve(p.model, h.Services, h.names.input(object)) // The leader reports the problems.
			p.addClients(object, resolved.Frontends(node), vpcs)
			p.addServers(object, resolved.NameServers(), node.Name)
		}
	}
}

// localVpcs counts a pod from the moment that it has an address, which is well before it can send.
func (h *Host) localVpcs(ctx context.Context) ([]string, error) {
	vpcs, err := h.PortVpcs(ctx)
	for _, ip := range h.View.OwnIPs() {
		if subnet := h.View.Networks().Subnets[ip.Spec.Subnet]; subnet != nil && isPods(ip) {
			vpcs = append(vpcs, subnet.Vpc)
		}
	}
	slices.Sort(vpcs)
	return slices.Compact(vpcs), err
}

func isPods(ip *kubeovnv1.IP) bool {
	record, err := network.DecodeRecord(ip)
	return err == nil && record.Holder == network.HolderPod
}

// route repairs the kernel's part only when it has changed or is due for it, since most calls change nothing.
func (h *Host) route(routes bpf.DNSFilter) error {
	if reflect.DeepEqual(routes, h.routes) && !h.due() {
		return h.Filter.Reload()
	}
	h.routes = bpf.DNSFilter{}
	linked := routes
	if err := h.connect(h.Filter.Namespace, &linked); err != nil {
		return err
	}
	if err := errors.Join(h.Filter.Reload(), h.Program(linked)); err != nil {
		return err
	}
	h.routes, h.repaired = routes, time.Now()
	return nil
}

func (h *Host) due() bool { return time.Since(h.repaired) > repairInterval }

// withdraw leaves the namespace, which costs nothing, for the node's next tenant.
func (h *Host) withdraw() error {
	if len(h.stored.Listeners) == 0 && !h.due() {
		return nil
	}
	err := h.Program(bpf.DNSFilter{})
	h.routes = bpf.DNSFilter{}
	empty := dnsfilter.Plan{Format: h.stored.Format, LastPort: h.stored.LastPort}
	if err == nil && len(h.stored.Listeners) > 0 {
		err = errors.Join(empty.Store(h.Filter.Dir), h.Filter.Reload())
	}
	if err == nil {
		h.stored, h.repaired = empty, time.Now()
	}
	return err
}

// Remove takes away what a Host made, for a node that has gone back to kube-proxy.
func Remove(filter *dnsfilter.Filter) error {
	return errors.Join(veth.Delete(netns.None(), outerName), namespaces.Remove(filter.Namespace), os.RemoveAll(filter.Dir))
}
