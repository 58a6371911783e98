package chart

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// everyPod lists values that between them render each of the chart's pods.
var everyPod = []string{
	server + oneNode,
	server + oneNode + "uninstall=true",
}

// podTemplates returns those of a manifest's workloads, by name.
func podTemplates(t *testing.T, values string, flags ...string) map[string]corev1.PodTemplateSpec {
	t.Helper()
	manifest, err := render(t, values, flags...)
	if err != nil {
		t.Fatal(err)
	}
	templates := map[string]corev1.PodTemplateSpec{}
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		var workload struct {
			Metadata metav1.ObjectMeta
			Spec     struct{ Template *corev1.PodTemplateSpec }
		}
		if err := yaml.Unmarshal([]byte(document), &workload); err != nil {
			t.Fatal(err)
		}
		if workload.Spec.Template != nil {
			templates[workload.Metadata.Name] = *workload.Spec.Template
		}
	}
	if len(templates) == 0 {
		t.Fatalf("no pods in:\n%s", manifest)
	}
	return templates
}

func TestSELinuxLetsContainersUseTheirHostFolders(t *testing.T) {
	for _, values := range everyPod {
		for name, pod := range podTemplates(t, values, "--is-upgrade") {
			onHost := func(mount corev1.VolumeMount) bool {
				return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.HostPath != nil })
			}
			for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
				security := container.SecurityContext
				unconfined := security != nil && security.SELinuxOptions != nil && security.SELinuxOptions.Type == "spc_t"
				if want := slices.ContainsFunc(container.VolumeMounts, onHost); unconfined != want {
					t.Errorf("%s, container %s: has a host folder: %t; has the type spc_t: %t", name, container.Name, want, unconfined)
				}
			}
		}
	}
}

func TestProbesAreCheap(t *testing.T) {
	const mostPerMinute = 8 // commands, on a node that has all of the pods
	var perMinute float64
	for name, pod := range podTemplates(t, everyPod[0]) {
		for _, container := range pod.Spec.Containers {
			for _, probe := range []*corev1.Probe{container.StartupProbe, container.ReadinessProbe, container.LivenessProbe} {
				switch {
				case probe == nil:
				case probe.Exec == nil && name == "weft-agent":
					t.Errorf("in a roll, a network probe of %s could reach the other pod", container.Name)
				case probe.Exec == nil:
				case probe.Exec.Command[0] == "weft":
					t.Errorf("%s, container %s: a probe starts weft", name, container.Name)
				case probe != container.StartupProbe:
					perMinute += 60 / float64(probe.PeriodSeconds)
				}
			}
		}
	}
	if perMinute == 0 || perMinute > mostPerMinute {
		t.Errorf("probes run %.1f commands a minute, want up to %d", perMinute, mostPerMinute)
	}
}
