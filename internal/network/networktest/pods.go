package networktest

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/weftnet/weft/internal/network"
)

// OneNamespace is a netpolicy.Cluster whose pods are all in one namespace.
type OneNamespace struct {
	Model     *network.Model
	Namespace network.Namespace
	All       []network.Pod
}

func (c OneNamespace) Vpc(name string) *network.Vpc { return c.Model.Vpcs[name] }

func (c OneNamespace) VpcsOf(string) []string { return slices.Collect(maps.Keys(c.Model.Vpcs)) }

func (c OneNamespace) Namespaces(_ string, matches func(network.Namespace) bool) []network.Namespace {
	if !matches(c.Namespace) {
		return nil
	}
	return []network.Namespace{c.Namespace}
}

func (c OneNamespace) Pods(vpc, _ string, selector labels.Selector) []network.Pod {
	return slices.DeleteFunc(slices.Clone(c.All), func(pod network.Pod) bool {
		return pod.Record.Vpc != vpc || !selector.Matches(pod.Labels)
	})
}
