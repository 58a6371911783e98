package e2e

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/pcapgo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/test/lab"
)

// laptop is a host that is no node, with weft linked as kubectl's plugin.
type laptop struct {
	Place
	folder string
}

func newLaptop(c *Cluster) laptop {
	l := laptop{c.Host(lab.Outside), c.T.TempDir()}
	for _, name := range []string{"kubectl-weft", "kubectl_complete-weft"} {
		c.Must(os.Symlink(lab.Dir+"/bin/weft", filepath.Join(l.folder, name)))
	}
	return l
}

// shell runs a line in the laptop's folder, which is on its path.
func (l laptop) shell(line string) []string {
	return []string{"bash", "-c", fmt.Sprintf("set -o pipefail; cd %s; PATH=$PWD:$PATH; %s", l.folder, line)}
}

func TestPluginRunsCommandsFromALaptop(t *testing.T) {
	c := New(t)
	l := newLaptop(c)
	var status agentapi.Status
	c.Must(json.Unmarshal([]byte(l.Run(l.shell("kubectl weft status --node node3 -o json")...)), &status))
	if status.Node != "node3" {
		t.Errorf("--node node3 ran on %s", status.Node)
	}
	for line, words := range map[string][]string{
		"kubectl weft routes ovn-cluster":                                    {"Main route table"},
		"kubectl weft status --all-nodes -o json":                            {`"node": "node1"`, `"node": "node2"`, `"node": "node3"`},
		"! kubectl weft vpc absent 2>&1":                                     {"'weft vpc' lists them"},
		"! kubectl weft status --node absent 2>&1":                           {"such as node1, node2, node3"},
		"! kubectl weft status --agent-namespace default 2>&1":               {"give --agent-namespace"},
		"kubectl_complete-weft routes --node node2 ovn-":                     {"ovn-cluster"},
		"kubectl_complete-weft doctor --node ''":                             {"node1\nnode2\nnode3"},
		"script -qc 'TERM=xterm kubectl weft doctor --timeout 2s' /dev/null": {"\x1b[32mok"},
	} {
		if out, err := l.Try(l.shell(line)...); err != nil || !containsAll(out, words) {
			t.Errorf("%s gives %v and\n%s", line, err, out)
		}
	}
}

func TestExplainAndBugreportFromALaptop(t *testing.T) {
	c := New(t)
	l, gateway, tenant := newLaptop(c), newTestGateway(c), c.Tenant("shop", "10.71.10.0/24")
	hush := c.Name("hush")
	pod := c.Pod(tenant.Name, "web", Labelled("app", "web"), Annotated("note", hush+"-pod"), func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "KEY", Value: hush + "-environment"}}
	})
	c.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: lab.Namespace, Name: c.Name("planted")}, StringData: map[string]string{"password": hush + "-secret"}})
	gateway.expose(tenant.Name)
	c.Apply(tenant.Name, strings.NewReplacer("$HUSH", hush, "$EDGE", gateway.object.Namespace, "$NAME", tenant.Name).Replace(`
apiVersion: kubeovn.io/v1
kind: BgpConf
metadata: {name: $NAME}
spec: {localASN: 65001, peerASN: 65000, neighbours: [192.0.2.1], password: $HUSH-bgp}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: partners, annotations: {note: $HUSH-annotation}}
spec:
  parentRefs: [{name: edge, namespace: $EDGE}]
  hostnames: [$NAME.test]
  rules:
    - matches: [{headers: [{name: x-api-key, value: $HUSH-match}]}]
      filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: authorization, value: $HUSH-filter}]}}]
      backendRefs: [{name: web, port: 8080}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: web}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: web}]
  healthCheck: {active: {type: TCP, tcp: {}, interval: 1s}}
  responseOverride: [{match: {statusCodes: [{value: 404}]}, response: {body: {type: Inline, inline: $HUSH-body}}}]
  rateLimit: {local: {rules: [{limit: {requests: 100, unit: Minute}}]}}
`))
	pod.Serve(gatewayBackendPort)
	c.Eventually("the explanation", func() error {
		out, err := l.Try(l.shell(fmt.Sprintf("kubectl weft http explain -H 'Host: %s.test' http://%s/cart", tenant.Name, gateway.ipv4))...)
		if err == nil && !containsAll(out, []string{
			"forwarded to " + tenant.Name + "/web:8080", "needs header x-api-key", pod.IPv4.String() + ":8080 healthy",
			"local  100 ", "each node counts for itself",
		}) {
			return fmt.Errorf("got\n%s", out)
		}
		t.Log(out)
		return err
	})

	t.Log(l.Run(l.shell("kubectl weft bugreport --node " + string(pod.Node) + " 2>&1")...))
	unpacked, err := lab.Output(exec.CommandContext(t.Context(), "tar", "-xzOf", filepath.Join(l.folder, "weft-bugreport.tar.gz")))
	c.Must(err)
	for _, wanted := range []string{
		`"missing": {}`, `"check": "tunnels"`, `"password": "REDACTED"`, "x-api-key",
		"Bridge br-int", "table=0", "level=INFO", "weft_build_info", "type veth",
	} {
		if !strings.Contains(unpacked, wanted) {
			t.Errorf("the archive lacks %s; it starts\n%.3000s", wanted, unpacked)
		}
	}
	for line := range strings.Lines(unpacked) {
		if strings.Contains(line, hush) || strings.Contains(line, "PRIVATE KEY") {
			t.Errorf("the archive holds %s", line)
		}
	}
}

// Nothing here names a node, and only the pod's can answer.
func TestPluginStreamsFromThePodsNode(t *testing.T) {
	c := New(t)
	l, namespace := newLaptop(c), c.Namespace("stream")
	pod := c.Pod(namespace, "pod", On(lab.Node3))
	// Line ends and escapes in the payload show whether anything on the way takes the stream for text.
	const payload = "\r\n\x1b\x00\xff\n"
	ping := pod.Command("ping", "-i", "0.05", "-p", hex.EncodeToString([]byte(payload)), lab.InternetIPv4.String())
	c.Must(ping.Start())
	t.Cleanup(func() { _ = ping.Wait() }) // It is killed when the test ends.

	l.Run(l.shell("kubectl weft capture " + pod.Name + " --count 20 >piped.pcap")...)
	remarks := l.Run(l.shell("kubectl weft capture " + pod.Name + ` -w file.pcap 2>&1 & ` +
		`until [ "$(stat -c %s file.pcap)" -gt 4000 ]; do sleep 0.1; done 2>/dev/null; kill -INT $!; wait $!`)...)
	if !containsAll(remarks, []string{"On node3", "packets captured", "Wrote file.pcap"}) {
		t.Errorf("an interrupted capture says %s", remarks)
	}
	for _, name := range []string{"piped.pcap", "file.pcap"} {
		data, err := os.ReadFile(filepath.Join(l.folder, name))
		c.Must(err)
		reader, err := pcapgo.NewReader(bytes.NewReader(data))
		packets := -1
		for ; err == nil; packets++ {
			_, _, err = reader.ReadPacketData()
		}
		if !errors.Is(err, io.EOF) || packets < 20 || !bytes.Contains(data, []byte(payload+payload)) {
			t.Errorf("%s ends after %d packets with %v", name, packets, err)
		}
	}

	l.Run(l.shell("kubectl weft flows --follow --interval 1s --pod " + pod.Name + " >flows & " +
		"until grep -qs " + lab.InternetIPv4.String() + " flows; do sleep 0.1; done; kill -KILL $!")...)
	c.Eventually("the node's commands to end with the plugin", func() error {
		if left, err := c.Host(lab.Node3).Try("pgrep", "--list-full", "--full", "^weft --relayed.*"+namespace); err == nil {
			return errors.New(left)
		}
		return nil
	})
	script := "kubectl weft trace " + pod.Name + " " + lab.InternetIPv4.String() + " 2>&1; kubectl_complete-weft capture " + namespace + "/"
	if out := l.Run(l.shell(script)...); !containsAll(out, []string{"On node3", "Verdict", "\n" + pod.Name + "\n:"}) {
		t.Errorf("trace and completion give\n%s", out)
	}
}
