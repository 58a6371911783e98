package agent

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/agent/internal/shares"
	"github.com/weftnet/weft/agent/internal/supervisor"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
)

// startShares tells the datapath whose packets are whose, and reports who has had its share of the node.
func startShares(ctx context.Context, sup *supervisor.Supervisor, s settings, c cluster, dp *datapath.Datapath) *shares.Reporter {
	ips, services := c.client.Informers.IPs(ctx), c.client.Informers.Services(ctx)
	events := c.client.EventRecorder(ctx, "weft", s.NodeName)
	reporter := &shares.Reporter{
		Node: s.NodeName,
		Record: func(port string) (record *network.Record) {
			if ip, found := ips.Get(metav1.NamespaceNone, port); found {
				record, _ = network.DecodeRecord(ip) // The port is then named as such.
			}
			return record
		},
		Service: func(namespace, name string) *corev1.ObjectReference {
			service, found := services.Get(namespace, name)
			if !found {
				return nil
			}
			return &corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: namespace, Name: name, UID: service.UID}
		},
		Warn: func(object *corev1.ObjectReference, message string) {
			events.Event(object, corev1.EventTypeWarning, shares.EventReason, message)
		},
	}
	sup.Metrics.MustRegister(reporter)
	sup.Advise(ctx, "shares", nil, func(ctx context.Context) error {
		refused, err := dp.Refusals(shares.Memory)
		limited, limitErr := dp.LimitZones(ctx)
		return errors.Join(reporter.Report(append(refused, limited...), time.Now()), err, limitErr)
	})

	wake := kube.NewTrigger()
	dp.NotifyPorts(wake.Fire)
	sup.Advise(ctx, "owners of addresses", wake, func(ctx context.Context) error {
		ports, err := dp.Ports(ctx)
		if err != nil {
			return err
		}
		start := time.Now()
		err = dp.SetSenders(shares.Senders(c.view.Networks(), ports, c.view.OwnIPs, ips.List, s.NodeName))
		// In a large cluster this is slow, and must not take the time of the pods that wake it.
		select {
		case <-ctx.Done():
		case <-time.After(10 * time.Since(start)):
		}
		return err
	})
	return reporter
}
