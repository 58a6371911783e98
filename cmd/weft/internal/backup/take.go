package backup

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/weftnet/weft/egress"
	"github.com/weftnet/weft/internal/version"
	"github.com/weftnet/weft/services/loadbalancer"
)

// Take reads a backup, and changes nothing.
func (c *Cluster) Take(ctx context.Context) (*File, error) {
	f := &File{Kind: fileKind, Format: fileFormat, Version: version.Version, Created: time.Now().UTC().Truncate(time.Second)}
	// Addresses come before their owners, so that each has its Subnet and its gateway in the file.
	for _, take := range []func(context.Context, *File) error{c.takeSecrets, c.takeIPs, c.takePlans, c.takeLoadBalancers, c.takeObjects} {
		if err := take(ctx, f); err != nil {
			return nil, err
		}
	}
	if err := f.check(); err != nil {
		return nil, fmt.Errorf("the backup could not be restored: %w; try again, as the leader may be changing that", err)
	}
	return f, nil
}

func (c *Cluster) takeObjects(ctx context.Context, f *File) error {
	for _, k := range kinds {
		objects, err := c.list(ctx, k.resource)
		if err != nil {
			return err
		}
		// Of two objects that clash, the older wins.
		slices.SortStableFunc(objects, func(a, b unstructured.Unstructured) int {
			return a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time)
		})
		for _, object := range objects {
			if object.GetDeletionTimestamp() == nil {
				detach(&object)
				f.Objects = append(f.Objects, &object)
			}
		}
	}
	return nil
}

func (c *Cluster) takeIPs(ctx context.Context, f *File) error {
	ips, err := c.listIPs(ctx)
	for _, ip := range ips {
		if ip.DeletionTimestamp == nil {
			detach(&ip)
			f.IPs = append(f.IPs, ip)
		}
	}
	return err
}

func (c *Cluster) takePlans(ctx context.Context, f *File) error {
	plans, err := c.builtin.CoreV1().ConfigMaps(c.namespace).List(ctx, metav1.ListOptions{LabelSelector: egress.StoreLabel})
	if err != nil {
		return fmt.Errorf("list the egress plans: %w", err)
	}
	for _, plan := range plans.Items {
		detach(&plan)
		f.EgressPlans = append(f.EgressPlans, plan)
	}
	return nil
}

func (c *Cluster) takeLoadBalancers(ctx context.Context, f *File) error {
	services, err := c.builtin.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list Services: %w", err)
	}
	for _, s := range services.Items {
		lb, allocated := loadBalancerOf(&s)
		// Without Weft's condition, the addresses are another allocator's.
		ours := allocated && meta.FindStatusCondition(s.Status.Conditions, loadbalancer.Condition) != nil
		if ours && len(lb.Addresses) > 0 && s.DeletionTimestamp == nil {
			f.LoadBalancers = append(f.LoadBalancers, lb)
		}
	}
	return nil
}

func (c *Cluster) takeSecrets(ctx context.Context, f *File) error {
	// In another namespace the backup would silently lack the keys and the plans.
	named := metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=weft-agent"}
	agents, err := c.builtin.AppsV1().DaemonSets(c.namespace).List(ctx, named)
	if err != nil {
		return fmt.Errorf("find Weft: %w", err)
	}
	if len(agents.Items) == 0 {
		return fmt.Errorf("namespace %s has no DaemonSet weft-agent; give --agent-namespace the one that Weft is installed in", c.namespace)
	}
	for _, name := range secretNames {
		secret, err := c.builtin.CoreV1().Secrets(c.namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return fmt.Errorf("get Secret %s: %w", name, err)
		}
		detach(secret)
		f.Secrets = append(f.Secrets, *secret)
	}
	return nil
}
