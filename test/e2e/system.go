package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/weftnet/weft/test/lab"
)

const (
	nameLabel     = "app.kubernetes.io/name"
	agentSelector = nameLabel + " in (weft-agent, weft-leader)"
)

// Weft runs the CLI on a node, where it talks to that node's agent.
func (c *Cluster) Weft(node lab.Host, args ...string) string {
	c.T.Helper()
	return c.Host(node).Run(append([]string{"weft"}, args...)...)
}

// WeftJSON runs the CLI on a node with -o json, and decodes what it printed.
func WeftJSON[T any](c *Cluster, node lab.Host, args ...string) (value T) {
	c.T.Helper()
	c.Must(json.Unmarshal([]byte(c.Weft(node, append(args, "-o", "json")...)), &value))
	return value
}

// Nbctl runs ovn-nbctl.
func (c *Cluster) Nbctl(args ...string) string {
	c.T.Helper()
	return c.Host(lab.Control).Run(append([]string{"ovn-nbctl"}, args...)...)
}

// Sbctl runs ovn-sbctl.
func (c *Cluster) Sbctl(args ...string) string {
	c.T.Helper()
	return c.Host(lab.Control).Run(append([]string{"ovn-sbctl"}, args...)...)
}

// What follows is for Disruptive tests. Each change is undone when the test
// ends, or earlier by calling the function that is returned.

// RestartAgents deletes the agents' and the leader's pods on the nodes, or on all, and waits for their successors.
func (c *Cluster) RestartAgents(nodes ...lab.Host) {
	c.T.Helper()
	leading := slices.DeleteFunc(slices.Clone(lab.Nodes), func(node lab.Host) bool {
		pods, err := c.daemonPods("weft-leader", node)
		c.Must(err)
		return len(pods) == 0 || len(nodes) > 0 && !slices.Contains(nodes, node)
	})
	if len(leading) > 0 {
		c.restartPods("weft-leader", leading)
	}
	c.restartPods("weft-agent", nodes)
}

// RestartOVS is RestartAgents for Open vSwitch and ovn-controller.
func (c *Cluster) RestartOVS(nodes ...lab.Host) {
	c.T.Helper()
	c.restartPods("weft-ovs", nodes)
}

func (c *Cluster) restartPods(daemonSet string, nodes []lab.Host) {
	c.T.Helper()
	if len(nodes) == 0 {
		nodes = lab.Nodes
	}
	var old []client.Object
	for _, node := range nodes {
		pods, err := c.daemonPods(daemonSet, node)
		c.Must(err)
		for _, pod := range pods {
			old = append(old, &pod)
		}
	}
	c.Delete(old...)
	for _, node := range nodes {
		c.awaitDaemon(daemonSet, node, func(corev1.Pod) bool { return true })
	}
}

func (c *Cluster) daemonPods(daemonSet string, node lab.Host) ([]corev1.Pod, error) {
	var list corev1.PodList
	err := c.Client.List(c.Context(), &list, client.InNamespace(lab.Namespace),
		client.MatchingLabels{nameLabel: daemonSet}, client.MatchingFields{"spec.nodeName": string(node)})
	return list.Items, err
}

// awaitDaemon waits until the node has one pod of the DaemonSet, which is ready and wanted.
func (c *Cluster) awaitDaemon(daemonSet string, node lab.Host, wanted func(corev1.Pod) bool) {
	c.T.Helper()
	c.Eventually(fmt.Sprintf("%s on %s", daemonSet, node), func() error {
		pods, err := c.daemonPods(daemonSet, node)
		if err != nil || len(pods) != 1 {
			return errors.Join(err, fmt.Errorf("there are %d pods", len(pods)))
		}
		ready := func(cond corev1.PodCondition) bool {
			return cond.Type == corev1.PodReady && cond.Status == corev1.ConditionTrue
		}
		if !slices.ContainsFunc(pods[0].Status.Conditions, ready) || !wanted(pods[0]) {
			return fmt.Errorf("%s is not ready%s", pods[0].Name, lastWords(pods[0]))
		}
		return nil
	})
}

// lastWords gives the message of each container that has failed, since its log goes with the pod.
func lastWords(pod corev1.Pod) (text string) {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if last := status.LastTerminationState.Terminated; last != nil && last.ExitCode != 0 {
			text += fmt.Sprintf("; %s exited with %d: %s", status.Name, last.ExitCode, last.Message)
		}
	}
	return text
}

// RollAgents replaces the agents as an upgrade does, each handing over to its successor.
func (c *Cluster) RollAgents() {
	c.T.Helper()
	c.Kubectl("rollout", "restart", "--namespace", lab.Namespace, "daemonset/weft-agent", "daemonset/weft-leader")
	c.awaitRoll()
}

func (c *Cluster) awaitRoll() {
	c.T.Helper()
	c.Must(c.Lab.WaitReady(c.Context()))
	for _, node := range lab.Nodes {
		c.awaitDaemon("weft-agent", node, func(corev1.Pod) bool { return true })
	}
}

// SetValues upgrades the chart with values in the form of Helm's --set, and waits for the roll.
func (c *Cluster) SetValues(values ...string) (restore func()) {
	c.T.Helper()
	restore = c.undo(func() {
		c.Must(c.Lab.Upgrade(c.Context()))
		c.awaitRoll()
	})
	c.Must(c.Lab.Upgrade(c.Context(), values...))
	c.awaitRoll()
	return restore
}

// StopNode cuts a node's power. Booting it again waits for its agent.
func (c *Cluster) StopNode(node lab.Host) (start func()) {
	c.T.Helper()
	before, err := c.daemonPods("weft-agent", node)
	c.Must(err)
	c.Must(c.Lab.Stop(c.Context(), node))
	return c.undo(func() {
		c.Must(c.Lab.Start(c.Context(), node))
		// Until the kubelet reports again, the pod's status is that from before.
		c.awaitDaemon("weft-agent", node, func(pod corev1.Pod) bool { return agentID(pod) != agentID(before[0]) })
	})
}

func agentID(pod corev1.Pod) string {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == "agent" {
			return status.ContainerID
		}
	}
	return ""
}

// Unplug pulls the cable of a host's eth0 or eth1.
func (c *Cluster) Unplug(h lab.Host, device string) (plug func()) {
	c.T.Helper()
	c.Must(h.SetCarrier(c.Context(), device, false))
	return c.undo(func() { c.Must(h.SetCarrier(c.Context(), device, true)) })
}

// Process is a daemon of the lab, as a pattern for its command line.
type Process string

// The daemons of a node, then those of lab.Control. Agent also matches the leader's process, on a node that has one.
const (
	Agent          Process = "^weft agent --"
	Proxy          Process = "^weft proxy --"
	Kubelet        Process = "^[^ ]*kubelet "
	VSwitch        Process = "^ovs-vswitchd "
	SwitchDatabase Process = "^ovsdb-server [^ ]*conf.db"
	OVNController  Process = "^ovn-controller "
	APIServer      Process = "^kube-apiserver "
	Northbound     Process = "^ovsdb-server [^ ]*ovnnb_db"
	Southbound     Process = "^ovsdb-server [^ ]*ovnsb_db"
	Northd         Process = "^ovn-northd "
)

// Signal sends a signal, such as "KILL", to a daemon. The host's PID namespace bounds the search.
// A daemon that ends is started again within seconds.
func (c *Cluster) Signal(h lab.Host, process Process, signal string) {
	c.T.Helper()
	var pids string
	c.Eventually(fmt.Sprintf("a process %q on %s", process, h), func() (err error) {
		pids, err = c.Host(h).Try("pgrep", "--full", string(process))
		return err
	})
	c.Host(h).Run(append([]string{"kill", "-s", signal}, strings.Fields(pids)...)...)
}

// Freeze stops a daemon in its tracks. After two to five minutes the kubelet restarts a frozen agent.
func (c *Cluster) Freeze(h lab.Host, process Process) (thaw func()) {
	c.T.Helper()
	c.Signal(h, process, "STOP")
	return c.undo(func() { c.Signal(h, process, "CONT") })
}

// StopCentral stops both of OVN's databases and ovn-northd. Their files are in /var/lib/weft-ovn on lab.Control.
func (c *Cluster) StopCentral() (start func()) {
	c.T.Helper()
	const aside = lab.Dir + "/ovn-central.json"
	control := c.Host(lab.Control)
	c.Must(os.Rename(lab.CentralPodFile, aside))
	start = c.undo(func() {
		c.Must(os.Rename(aside, lab.CentralPodFile))
		c.Eventually("OVN to answer", func() error {
			_, err := control.Try("ovn-nbctl", "--timeout=10", "--wait=sb", "sync")
			return err
		})
	})
	c.Eventually("OVN to stop", func() error {
		if running, err := control.Try("pgrep", "--list-name", "^(ovsdb-server|ovn-northd)$"); err == nil {
			return fmt.Errorf("still running: %s", running)
		}
		return nil
	})
	return start
}

// undo returns f made to run once: when called, or else when the test ends.
func (c *Cluster) undo(f func()) func() {
	done := false
	once := func() {
		if !done {
			done = true
			f()
		}
	}
	c.T.Cleanup(once)
	return once
}

// Helm runs helm in Weft's namespace.
func (c *Cluster) Helm(args ...string) {
	c.T.Helper()
	_, err := lab.Output(c.Lab.Helm(c.Context(), append(args, "--namespace", lab.Namespace)...))
	c.Must(err)
}
