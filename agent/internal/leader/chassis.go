package leader

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/ovn/southbound"
)

// chassisCleaner removes deleted nodes from the southbound database. A chassis that was never a node belongs to someone else.
type chassisCleaner struct {
	term                     *controlplane.Term
	southbound, certificates string
	// removed holds the nodes whose removal has ended and has not been asked about since.
	removed sync.Map
}

// remove reports whether node's chassis has gone. If not, it sets about that, and calls done afterwards.
func (c *chassisCleaner) remove(node string, done func()) bool {
	if _, removed := c.removed.LoadAndDelete(node); removed || c.southbound == "" {
		return true
	}
	c.term.Write("chassis of Node/"+node, func(ctx context.Context) error {
		// That database knows no writer token, and a leader that was frozen may not have seen the node come back.
		nodes, err := c.term.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + node})
		if err != nil || len(nodes.Items) > 0 {
			return err
		}
		if err := southbound.RemoveChassis(ctx, c.southbound, c.certificates, node); err != nil {
			return err
		}
		c.removed.Store(node, true)
		done()
		return nil
	})
	return false
}

// keep notes that node exists, so that it would have a chassis to remove again.
func (c *chassisCleaner) keep(node string) { c.removed.Delete(node) }
