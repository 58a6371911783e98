// Package relay runs the weft command in a node's agent pod, through the API server.
// It reads the kubeconfig, and talks to the API server only.
package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	agentSelector  = "app.kubernetes.io/name=weft-agent"
	agentContainer = "agent"
)

// Config says which cluster to reach. Kubeconfig and Context default as in kubectl.
type Config struct {
	Kubeconfig, Context string
	// Namespace holds the agents. No other is searched, since any tenant can give a pod their label.
	Namespace string
}

// AddFlags has flags fill c in.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.Kubeconfig, "kubeconfig", "", "kubeconfig file (default: as for kubectl)")
	flags.StringVar(&c.Context, "context", "", "kubeconfig context")
	flags.StringVar(&c.Namespace, "agent-namespace", cmp.Or(os.Getenv("WEFT_NAMESPACE"), "kube-system"),
		"namespace of the weft-agent pods, also taken from WEFT_NAMESPACE")
}

// Load reads the kubeconfig.
func (c *Config) Load() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.Kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: c.Context}
	loaded, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("find the cluster: %w; set KUBECONFIG, or pass --kubeconfig and --context", err)
	}
	return loaded, nil
}

// Cluster is the agents of one cluster.
type Cluster struct {
	config    *rest.Config
	client    kubernetes.Interface
	namespace string
}

// Connect reads the kubeconfig. It does not contact the server.
func Connect(config Config) (*Cluster, error) {
	loaded, err := config.Load()
	if err != nil {
		return nil, err
	}
	client, err := kubernetes.NewForConfig(loaded)
	return &Cluster{config: loaded, client: client, namespace: config.Namespace}, err
}

// Agent is the pod through which a node's commands run.
type Agent struct {
	Node, Pod string
	// Running is true if its container runs, and Ready if it also serves.
	Running, Ready bool
}

// Agents holds one Agent for each node, in order of name.
type Agents []Agent

// Agents lists the agents, and fails if there is none.
func (c *Cluster) Agents(ctx context.Context) (Agents, error) {
	pods, err := c.client.CoreV1().Pods(c.namespace).List(ctx, metav1.ListOptions{LabelSelector: agentSelector})
	if err != nil {
		return nil, explain("list the agents' pods", err)
	}
	if len(pods.Items) == 0 {
		return nil, fmt.Errorf("namespace %s has no weft-agent pod; give --agent-namespace the one that Weft is installed in", c.namespace)
	}
	return agentsOf(pods.Items), nil
}

// agentsOf picks the healthier pod of a node that has two, as during a roll. Both reach the node's socket.
func agentsOf(pods []corev1.Pod) Agents {
	byNode := map[string]Agent{}
	for _, pod := range pods {
		agent := Agent{Node: pod.Spec.NodeName, Pod: pod.Name}
		for _, status := range pod.Status.ContainerStatuses {
			if status.Name == agentContainer && status.State.Running != nil {
				agent.Running = true
				agent.Ready = pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
					return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
				})
			}
		}
		if other, found := byNode[agent.Node]; agent.Node != "" && (!found || agent.fitness() > other.fitness()) {
			byNode[agent.Node] = agent
		}
	}
	return slices.SortedFunc(maps.Values(byNode), func(a, b Agent) int { return cmp.Compare(a.Node, b.Node) })
}

func (a Agent) fitness() int {
	switch {
	case a.Ready:
		return 2
	case a.Running:
		return 1
	}
	return 0
}

// Nodes names the agents' nodes.
func (agents Agents) Nodes() (nodes []string) {
	for _, agent := range agents {
		nodes = append(nodes, agent.Node)
	}
	return nodes
}

// On returns a node's agent. For no node, it returns the first of those in the best state.
func (agents Agents) On(node string) (Agent, error) {
	if len(agents) == 0 {
		return Agent{}, errors.New("no weft-agent pod has a node yet; 'kubectl describe' of one says why")
	}
	if node == "" {
		return slices.MaxFunc(agents, func(a, b Agent) int { return cmp.Compare(a.fitness(), b.fitness()) }), nil
	}
	nodes := agents.Nodes()
	if at := slices.Index(nodes, node); at >= 0 {
		return agents[at], nil
	}
	const shown = 5
	return Agent{}, fmt.Errorf("node %q has no agent; give --node one that has, such as %s",
		node, strings.Join(nodes[:min(len(nodes), shown)], ", "))
}

// NodeOf returns the node of a pod, or "" if there is no such pod or it has no node.
func (c *Cluster) NodeOf(ctx context.Context, namespace, name string) (string, error) {
	pod, err := c.client.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", nil
	} else if err != nil {
		return "", explain("find pod "+namespace+"/"+name, err)
	}
	return pod.Spec.NodeName, nil
}

// Pods names the pods that are not on their node's network, as NAMESPACE/POD. An empty namespace means all.
func (c *Cluster) Pods(ctx context.Context, namespace string) (names []string, err error) {
	const enough = 2000
	pods, err := c.client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{Limit: enough})
	if err != nil {
		return nil, explain("list pods", err)
	}
	for _, pod := range pods.Items {
		if !pod.Spec.HostNetwork {
			names = append(names, pod.Namespace+"/"+pod.Name)
		}
	}
	return names, nil
}

func explain(action string, err error) error {
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		return fmt.Errorf("%s: %w; kubectl-weft needs to read pods, and to create pods/exec in the agents' namespace", action, err)
	}
	return fmt.Errorf("%s: %w; if the API server is down, run 'weft' as root on the node", action, err)
}
