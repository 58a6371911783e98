package setup

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	"sigs.k8s.io/yaml"
)

const namespace = "weft"

type cluster struct {
	*fake.Clientset
	t *testing.T
}

type secrets map[string]map[string][]byte

func newCluster(t *testing.T, objects ...runtime.Object) cluster {
	return cluster{fake.NewClientset(objects...), t}
}

func (c cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c cluster) run(config Config) []Change {
	c.t.Helper()
	config.Namespace = namespace
	changes, err := Run(c.t.Context(), c, config)
	c.must(err)
	return changes
}

func (c cluster) secrets() secrets {
	list, err := c.CoreV1().Secrets(namespace).List(c.t.Context(), metav1.ListOptions{})
	c.must(err)
	all := secrets{}
	for _, secret := range list.Items {
		all[secret.Name] = secret.Data
	}
	return all
}

func (s secrets) objects() (objects []runtime.Object) {
	for name, data := range s {
		objects = append(objects, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: data})
	}
	return objects
}

// leaderConnects reports whether a leader and a northbound database with these Secrets trust one another.
func leaderConnects(client, server secrets) bool {
	leader, database := client["weft-ovn-leader"], server["weft-ovn-northbound"]
	return bytes.Contains(database["ca.crt"], leader["tls.crt"]) && bytes.Contains(leader["ca.crt"], database["tls.crt"])
}

func TestSecretsAreMadeOnce(t *testing.T) {
	c, config := newCluster(t), Config{OVNGeneration: 3, CounterStore: true}
	if changes := c.run(config); len(changes) != 6 {
		t.Errorf("the first run made %v", changes)
	}
	first := c.secrets()
	if password := first[counterSecret]["password"]; len(password) < 20 || !bytes.Contains(first[counterSecret]["server.conf"], password) {
		t.Errorf("the counter store has %q", first[counterSecret])
	}
	for _, generation := range []int{3, 1, 0} {
		config.OVNGeneration = generation
		if changes := c.run(config); len(changes) > 0 {
			t.Errorf("generation %d changed %v", generation, changes)
		}
	}
	c.must(c.CoreV1().Secrets(namespace).Delete(t.Context(), "weft-ovn-node", metav1.DeleteOptions{}))
	c.run(Config{OVNGeneration: 3})
	if diff := cmp.Diff(first, c.secrets(), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("a deleted Secret did not come back the same: %s", diff)
	}
}

func TestRotationNeedsNoOrderAndRevokesInTwoSteps(t *testing.T) {
	c := newCluster(t)
	var history []secrets
	for _, generation := range []int{1, 2, 9} {
		c.run(Config{OVNGeneration: generation})
		history = append(history, c.secrets())
	}
	for i, client := range history {
		for j, server := range history {
			if got, want := leaderConnects(client, server), max(i-j, j-i) < 2; got != want {
				t.Errorf("a leader of step %d connects to a database of step %d: %t", i, j, got)
			}
		}
	}
}

func TestSecretsOfAManifestAreKept(t *testing.T) {
	source, config := newCluster(t), Config{OVNGeneration: 1, CounterStore: true}
	source.run(config)
	c := newCluster(t, source.secrets().objects()...)
	c.run(config)
	if diff := cmp.Diff(source.secrets(), c.secrets(), cmpopts.EquateEmpty()); diff != "" {
		t.Error(diff)
	}
	for name := range c.secrets() {
		secret, err := c.CoreV1().Secrets(namespace).Get(t.Context(), name, metav1.GetOptions{})
		c.must(err)
		if secret.Annotations["helm.sh/resource-policy"] != "keep" {
			t.Errorf("Helm would delete %s", name)
		}
	}
}

func scriptSecrets(t *testing.T) secrets {
	out, err := exec.CommandContext(t.Context(), "../../../deploy/certificates.sh").Output()
	if err != nil {
		t.Fatal(err)
	}
	all := secrets{}
	for _, document := range strings.Split(string(out), "---\n")[1:] {
		var secret corev1.Secret
		if err := yaml.Unmarshal([]byte(document), &secret); err != nil {
			t.Fatal(err)
		}
		all[secret.Name] = secret.Data
	}
	return all
}

func TestTheScriptsCertificatesStayAndThenRotate(t *testing.T) {
	original := scriptSecrets(t)
	c := newCluster(t, original.objects()...)
	c.run(Config{OVNGeneration: 1})
	adopted := c.secrets()
	for name, data := range original {
		if !bytes.Equal(adopted[name]["tls.key"], data["tls.key"]) {
			t.Errorf("%s has another key", name)
		}
	}
	c.run(Config{OVNGeneration: 2})
	if !leaderConnects(original, adopted) || !leaderConnects(adopted, c.secrets()) || leaderConnects(original, c.secrets()) {
		t.Error("each step should connect to the next, and to no later one")
	}
}

func TestOthersSecretsAreRefusedAndLeft(t *testing.T) {
	for want, spoil := range map[string]func(secrets){
		"neither weft-ovn-node":      func(s secrets) { delete(s, "weft-ovn-node") },
		"weft-ovn-leader is not one": func(s secrets) { s["weft-ovn-leader"]["ca.crt"] = []byte("an authority") },
		"another version's format":   func(s secrets) { s[keyringSecret] = keyring{"format": []byte("2"), "generation": []byte("1")} },
	} {
		given := scriptSecrets(t)
		spoil(given)
		changes, err := Run(t.Context(), newCluster(t, given.objects()...), Config{Namespace: namespace, OVNGeneration: 2})
		if err == nil || !strings.Contains(err.Error(), want) || len(changes) > 0 {
			t.Errorf("got %v and %v, want no change and %q", changes, err, want)
		}
	}
}

func TestOutdatedPodsAreLabelled(t *testing.T) {
	const hash = appsv1.DefaultDaemonSetUniqueLabelKey
	set := &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "ovs", UID: "1", Annotations: map[string]string{appsv1.DeprecatedTemplateGeneration: "3"}},
		Spec:       appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "ovs"}}},
	}
	member := func(name, revision string) metav1.ObjectMeta {
		return metav1.ObjectMeta{
			Namespace: namespace, Name: name, Labels: map[string]string{"app": "ovs", hash: revision, generationLabel: "1"},
			OwnerReferences: []metav1.OwnerReference{{UID: set.UID, Controller: new(true)}},
		}
	}
	rolledBack := &corev1.Pod{ObjectMeta: member("rolled-back", "a")}
	rolledBack.Labels[OutdatedLabel] = "true"
	c := newCluster(t, set, rolledBack, &corev1.Pod{ObjectMeta: member("old", "b")}, &corev1.Pod{ObjectMeta: member("new", "a")},
		&appsv1.ControllerRevision{ObjectMeta: member("a", "a"), Revision: 3}, &appsv1.ControllerRevision{ObjectMeta: member("b", "b"), Revision: 2})
	config := Config{OnDelete: []string{"ovs"}}
	c.run(config)
	for name, want := range map[string][2]string{"old": {"true", "3"}, "new": {"", "1"}, "rolled-back": {"", "1"}} {
		pod, err := c.CoreV1().Pods(namespace).Get(t.Context(), name, metav1.GetOptions{})
		c.must(err)
		if got := [2]string{pod.Labels[OutdatedLabel], pod.Labels[generationLabel]}; got != want {
			t.Errorf("%s has the labels %q, want %q", name, got, want)
		}
	}
	if changes := c.run(config); len(changes) > 0 {
		t.Errorf("a second run changed %v", changes)
	}
}
