package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

// agentsLeaderLast returns the nodes, with the leader's at the end.
func agentsLeaderLast(c *Cluster) []lab.Host {
	leader := lab.Host(WeftJSON[agentapi.Status](c, lab.Node1, "status").Leader)
	return append(slices.DeleteFunc(slices.Clone(lab.Nodes), func(h lab.Host) bool { return h == leader }), leader)
}

// agentEndpoint fetches a path from a node's health address, and returns the status code with the body.
func agentEndpoint(web *http.Client, node lab.Host, path string) (string, error) {
	response, err := web.Get("http://" + node.IPv4().String() + ":10670" + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return fmt.Sprintf("%d %s", response.StatusCode, body), err
}

func TestAgentAnswersTheCLIAndHealthChecks(t *testing.T) {
	c := New(t)
	tenant, node := c.Tenant("cli", "10.71.8.0/24"), c.Host(lab.Node1)
	c.CreatePod(tenant.Name, "refused", On(lab.Node1), Annotated(network.AnnotationIPAddress, "192.0.2.1"))
	pod := c.Pod(tenant.Name, "pod", On(lab.Node1))
	for command, words := range map[string][]string{
		"status":                            {"node1", "ready", "1442", "node gateway"},
		"version":                           {"weft:", "agent:"},
		"vpc":                               {network.DefaultVpc, tenant.Name},
		"vpc " + tenant.Name:                {"10.71.8.0/24", "10.71.8.1"},
		"routes " + tenant.Name:             {"connected", "Subnet/" + tenant.Subnet.Name + " spec.cidrBlock"},
		"pods -n " + tenant.Name:            {pod.IPv4.String(), "Attached", "Refused: ", "192.0.2.1"},
		"__complete vpc " + tenant.Name[:5]: {tenant.Name},
	} {
		c.Eventually("weft "+command, func() error {
			out, err := node.Try(strings.Fields("weft " + command)...)
			if err == nil && !containsAll(out, words) {
				return fmt.Errorf("it lacks one of %q:\n%s", words, out)
			}
			return err
		})
	}
	pods := WeftJSON[[]agentapi.Pod](c, lab.Node1, "pods", "--vpc", tenant.Name)
	if len(pods) != 1 || pods[0].MAC != podMAC(pod) {
		t.Fatalf("weft pods gives %+v", pods)
	}
	node.Run("ip", "link", "show", pods[0].Interface)
	if out, err := node.Try("weft", "routes", "absent"); err == nil || !strings.Contains(out+err.Error(), "'weft vpc' lists them") {
		t.Errorf("for an unknown VPC: %v, %s", err, out)
	}
	if mode := node.Run("stat", "--format=%a %U", agentapi.DefaultSocket); mode != "600 root" {
		t.Errorf("the socket has %s", mode)
	}

	web := c.Host(lab.Outside).HTTPClient()
	for path, words := range map[string][]string{
		"/healthz": {"200 "}, "/readyz": {"200 "}, "/v1/pods": {"404 "},
		"/metrics": {"200 ", `weft_cni_request_duration_seconds_count{result="success",verb="ADD"}`, `weft_agent_check_ok{check="datapath"} 1`},
	} {
		if got, err := agentEndpoint(web, lab.Node1, path); err != nil || !containsAll(got, words) {
			t.Errorf("%s gives %v, %.300s", path, err, got)
		}
	}
}

func TestAgentRollDropsNothing(t *testing.T) {
	c := Disruptive(t)
	const port = 7106
	namespace := c.Namespace("roll")
	c.CreatePod(namespace, "client", On(lab.Node1))
	server, caller := c.Pod(namespace, "server", On(lab.Node2)), c.AwaitPod(namespace, "client")
	outside := c.Host(lab.Outside)
	server.Serve(port)
	outside.Serve(port)
	steps := map[string]func() error{}
	for name, stream := range map[string]*Stream{
		"pod to pod": caller.Stream(server.IPv6, port), "masqueraded": caller.Stream(lab.InternetIPv4, port),
		"node to pod": c.Host(lab.Node3).Stream(server.IPv4, port),
	} {
		steps[name] = func() error { return stream.Echo(1024, Patience) }
	}
	web := outside.HTTPClient()
	for _, node := range lab.Nodes {
		steps["health socket of "+string(node)] = func() error { _, err := agentEndpoint(web, node, "/healthz"); return err }
	}
	before := WeftJSON[agentapi.Status](c, lab.Node1, "status").Started

	rolling, done := context.WithCancel(t.Context())
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer done()
	for name, step := range steps {
		traffic.Go(func() {
			for pace := time.Tick(20 * time.Millisecond); rolling.Err() == nil; <-pace {
				if err := step(); err != nil {
					t.Errorf("%s: %v", name, err)
					return
				}
			}
		})
	}
	c.RollAgents()
	if after := WeftJSON[agentapi.Status](c, lab.Node1, "status").Started; !after.After(before) {
		t.Errorf("the agent that started at %s still serves", before)
	}
	c.Pod(namespace, "later", On(lab.Node1)).Reach("tcp", server.IPv4, port)
}

func TestAgentStartsWithoutTheAPIServer(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	const port = 80
	node := c.Host(lab.Node2)
	pod := c.Pod(c.Namespace("alone"), "pod", On(lab.Node2))
	pod.Serve(port)
	service := nameServers(c)[0]
	inBPF := servicesInBPF(c)
	thaw := c.Freeze(lab.Control, APIServer)
	c.Signal(lab.Node2, Agent, "KILL")
	c.Eventually("a new agent to say what it waits for", func() error {
		if out, err := node.Try("weft", "status"); err == nil || !strings.Contains(out, "waiting for the API server") {
			return fmt.Errorf("weft status gives %w: %s", err, out)
		}
		return nil
	})
	c.Host(lab.Node1).Reach("tcp", pod.IPv4, port)
	if inBPF {
		expectEndedConnectionsToExpire(c, pod, service)
	}
	thaw()
	c.Eventually("the agent to be ready", func() error { _, err := node.Try("weft", "status"); return err })
}

func expectEndedConnectionsToExpire(c *Cluster, pod *Pod, service netip.AddrPort) {
	const connections = 200
	root, err := pod.Node.Root()
	c.Must(err)
	table, err := ebpf.LoadPinnedMap(root+"/sys/fs/bpf/weft/services-v1/maps/connections", nil)
	c.Must(err)
	defer table.Close()
	entries := func() (count int) {
		var key, value []byte
		for all := table.Iterate(); all.Next(&key, &value); {
			count++
		}
		return count
	}
	for range connections {
		conn, err := pod.Netns.DialContext(c.Context(), "tcp", service.String())
		c.Must(err)
		c.Must(conn.Close())
	}
	most := entries()
	c.Eventually("the ended connections to leave their map", func() error {
		if left := entries(); left > most-connections {
			return fmt.Errorf("it has %d entries of %d", left, most)
		}
		return nil
	})
}
