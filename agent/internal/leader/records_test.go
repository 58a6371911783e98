package leader

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/kubetest"
	"github.com/weftnet/weft/internal/network"
)

// addGateway gives a tenant a gateway on an external Subnet that all share.
func (r *rig) addGateway(tenant, name, more string) {
	r.apply("Subnet/outside", "spec: {provider: eth1.good, cidrBlock: 192.0.2.0/25}")
	r.apply("NetworkAttachmentDefinition/good/eth1", `spec: {config: '{"type": "macvlan", "master": "eth1"}'}`)
	r.apply("VpcEgressGateway/"+tenant+"/"+name, fmt.Sprintf("spec: {vpc: %s, externalSubnet: outside, selectors: [{}], %s}", tenant, more))
}

func refuseRecords(object kube.Object) error {
	if _, isRecord := object.(*kubeovnv1.IP); isRecord {
		return errors.New("denied by the policy")
	}
	return nil
}

func TestAnEditedRecordIsReplacedWithoutAGap(t *testing.T) {
	for _, change := range []edit{
		{"Subnet/outside", "spec: {provider: eth1.good, cidrBlock: 192.0.2.0/24}"},
		{"Subnet/join", "spec: {cidrBlock: '100.64.0.0/16,fd00:100:64::/112', mtu: 1300}"},
		{"VpcEgressGateway/good/g", "spec: {vpc: good, externalSubnet: outside, selectors: [{}], externalIPs: [192.0.2.77]}"},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := twoTenants(t)
			r.addGateway("good", "g", "")
			r.settle()
			ports, before := strings.Count(r.db.rows(), "Logical_Switch_Port"), r.objects()
			r.db.locked(func() {
				r.db.inspect = func(rows string) {
					if now := strings.Count(rows, "Logical_Switch_Port"); now != ports {
						t.Errorf("an edit of %s takes the ports from %d to %d", change.id, ports, now)
					}
				}
			})
			r.api.Admit(refuseRecords)
			r.apply(change.id, change.body)
			r.settle()
			r.api.Admit(nil)
			r.settle()
			rewritten := func(ip *kubeovnv1.IP) bool { return r.objects()["IP/"+ip.Name] != before["IP/"+ip.Name] }
			if !slices.ContainsFunc(kubetest.All[kubeovnv1.IP](r.api), rewritten) {
				t.Errorf("an edit of %s changes no record", change.id)
			}
		})
	}
}

func TestAGatewaysEgressIPsStartTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := twoTenants(t)
		r.apply("Node/n2", readyNode)
		r.api.Admit(func(object kube.Object) error {
			if strings.HasSuffix(object.GetName(), "-external-0") {
				time.Sleep(time.Second)
			}
			return nil
		})
		r.db.locked(func() {
			r.db.inspect = func(rows string) {
				if strings.Contains(rows, "10.0.0.2") != strings.Contains(rows, "10.0.0.3") {
					t.Errorf("one egress IP has started alone:\n%s", rows)
				}
			}
		})
		r.addGateway("good", "g", "replicas: 2")
		r.settle()
		if !strings.Contains(r.db.rows(), "10.0.0.2") {
			t.Errorf("the gateway has not started:\n%s", r.db.rows())
		}
	})
}

func TestAnOldAddressIsWithdrawnWhenAnotherGetsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := twoTenants(t)
		r.addGateway("bad", "g", "externalIPs: [192.0.2.10]")
		r.settle()
		var stuck []string
		for _, ip := range kubetest.All[kubeovnv1.IP](r.api) {
			stuck = append(stuck, ip.Name)
		}
		r.api.Admit(func(object kube.Object) error {
			if slices.Contains(stuck, object.GetName()) {
				return refuseRecords(object)
			}
			return nil
		})
		r.addGateway("bad", "g", "externalIPs: [192.0.2.11]")
		r.addGateway("good", "g", "externalIPs: [192.0.2.10]")
		r.settle()
		var users []string
		for _, plan := range kubetest.All[corev1.ConfigMap](r.api) {
			if strings.Contains(plan.Data["gateway"], `"192.0.2.10"`) {
				users = append(users, plan.Data["gateway"])
			}
		}
		if len(users) != 1 || !strings.Contains(users[0], `"good"`) {
			t.Errorf("the plans with the address are %q", users)
		}
	})
}

func TestAWebhookThatChangesRecords(t *testing.T) {
	for name, tc := range map[string]struct {
		mutate  func(*kubeovnv1.IP)
		hasPort bool
	}{
		"adds a label":       {func(ip *kubeovnv1.IP) { ip.Labels["owner"] = "us" }, true},
		"removes a label":    {func(ip *kubeovnv1.IP) { delete(ip.Labels, network.LabelSubnet) }, true},
		"changes an address": {func(ip *kubeovnv1.IP) { ip.Spec.IPAddress = "10.0.0.99" }, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := twoTenants(t)
			r.api.Admit(func(object kube.Object) error {
				if ip, ok := object.(*kubeovnv1.IP); ok {
					tc.mutate(ip)
				}
				return nil
			})
			r.apply("Pod/bad/p", plainPod)
			r.settle()
			told := len(r.events("Pod/bad/p", "AddressRefused")) > 0
			if r.hasPort("p", "bad") != tc.hasPort || told == tc.hasPort {
				t.Errorf("with a webhook that %s, the pod has a port: %t, and an Event: %t", name, r.hasPort("p", "bad"), told)
			}
			r.api.Writes()
			r.settle()
			if writes := len(r.api.Writes()); writes > 0 && tc.hasPort || writes > int(time.Minute/controlplane.LongestRetry) {
				t.Errorf("with a webhook that %s, the leader makes %d writes a minute", name, writes)
			}
		})
	}
}

func TestAConflictWithNoNewsIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := twoTenants(t)
		r.api.Admit(func(kube.Object) error {
			return apierrors.NewConflict(schema.GroupResource{Resource: "resourcequotas"}, "quota", errors.New("modified"))
		})
		r.apply("Pod/good/p", plainPod)
		synctest.Wait()
		r.api.Admit(nil)
		r.settle()
		if !r.hasPort("p", "good") {
			t.Error("the pod has no port")
		}
	})
}

func TestOneTenantsGatewaysTakeOnlyItsTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := twoTenants(t)
		r.api.Admit(func(object kube.Object) error {
			if strings.HasPrefix(object.GetName(), "egress-") {
				<-t.Context().Done()
			}
			return nil
		})
		for i := range 6 {
			r.addGateway("bad", fmt.Sprint("g", i), "replicas: 10")
		}
		synctest.Wait()
		r.apply("Pod/good/p", plainPod)
		synctest.Wait()
		if !r.hasPort("p", "good") {
			t.Error("the other tenant's pod has no port")
		}
	})
}

func TestPodsKeepTheLabelsOfANamespaceThatGoesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := twoTenants(t)
		r.apply("Namespace/good", "metadata: {labels: {team: x}}")
		r.apply("Pod/good/p", plainPod)
		r.addGateway("good", "g", "")
		r.apply("VpcEgressGateway/good/g", "spec: {vpc: good, externalSubnet: outside, selectors: [{namespaceSelector: {matchLabels: {team: x}}}]}")
		r.settle()
		captured := regexp.MustCompile(`Address_Set.*addresses=\[10\.0\.0\.`)
		before := captured.MatchString(r.db.rows())
		r.remove("Namespace/good")
		r.settle()
		if !before || !captured.MatchString(r.db.rows()) {
			t.Errorf("the pod was captured: %t, and now the rows are\n%s", before, r.db.rows())
		}
	})
}

func TestANewLeaderSettlesWhatItFinds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := twoTenants(t)
		r.apply("Pod/good/kept", plainPod)
		r.settle()
		r.stop()
		api := r.api.Clone()
		for _, ip := range kubetest.All[kubeovnv1.IP](api) {
			if ip.Name == "kept.good" {
				// A duplicate whose pod has gone.
				ip.Name, ip.Spec.PodName = "gone.good", "gone"
				api.Put(ip)
			}
		}
		const theirs = `metadata: {labels: {ovn.kubernetes.io/subnet: good-net}},
			spec: {subnet: good-net, namespace: good, podName: %s, ipAddress: %s, macAddress: '02:00:00:00:00:%s'}`
		api.Apply(object(t, "Pod/good/theirs", "metadata: {annotations: {ovn.kubernetes.io/allocated: 'true'}}, "+plainPod))
		api.Apply(object(t, "IP/theirs.good", fmt.Sprintf(theirs, "theirs", "10.0.0.50", "50")))
		api.Apply(object(t, "IP/left.good", fmt.Sprintf(theirs, "left", "10.0.0.51", "51")))

		next := startRig(t, api, variant{bpf: true}, nil)
		addresses := map[string]string{}
		for _, ip := range kubetest.All[kubeovnv1.IP](api) {
			if ip.Spec.Namespace == "good" {
				addresses[ip.Name] = ip.Spec.IPAddress
			}
		}
		if want := map[string]string{"kept.good": "10.0.0.2", "theirs.good": "10.0.0.50"}; !maps.Equal(addresses, want) {
			t.Errorf("the records are %v, want %v", addresses, want)
		}
		if !next.hasPort("kept", "good") || !next.hasPort("theirs", "good") {
			t.Errorf("the rows are\n%s", next.db.rows())
		}
	})
}

func TestAServiceFollowsItsPodsRecordsAndItsOwnVpc(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRig(t, kubetest.New(t), variant{}, nil)
		expect := func(when, backends string) {
			t.Helper()
			r.settle()
			if rows := r.db.rows(); !strings.Contains(rows, "10.96.0.9:80:"+backends) {
				t.Errorf("%s, no balancer has the backends %s:\n%s", when, backends, rows)
			}
		}
		r.apply("Vpc/red", "spec: {}")
		r.apply("Subnet/red", "spec: {vpc: red, cidrBlock: 10.0.0.0/24}")
		r.apply("Subnet/shadow", "spec: {cidrBlock: 10.0.0.0/24}")
		r.apply("Namespace/a", "")
		r.settle()
		r.apply("Service/a/w", "spec: {clusterIPs: [10.96.0.9], selector: {app: x}, ports: [{port: 80}]}")
		r.apply("EndpointSlice/a/w", `metadata: {labels: {kubernetes.io/service-name: w}}, addressType: IPv4, ports: [{name: '', port: 80}],
			endpoints: [{addresses: [10.0.0.2], targetRef: {kind: Pod, name: p}}, {addresses: [10.0.0.99], targetRef: {kind: Pod, name: q}}]`)
		expect("with no records", "]")
		r.apply("Pod/a/p", "metadata: {annotations: {ovn.kubernetes.io/logical_switch: red}}, "+plainPod)
		expect("once a pod has its record", "10.0.0.2:80")
		r.remove("Subnet/shadow")
		expect("once the other address is in no Subnet of the Service's VPC", "10.0.0.99:80")
	})
}
