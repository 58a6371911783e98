package vpcport

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/nodeview"
)

// Request asks the leader for this node's ports into these VPCs, in an annotation on its Node.
func Request(ctx context.Context, client *kube.Client, view *nodeview.View, vpcs []string) error {
	node, found := view.OwnNode()
	if !found || slices.Equal(Requested(node), vpcs) {
		return nil
	}
	var value *string // null removes the annotation.
	if len(vpcs) > 0 {
		value = new(strings.Join(vpcs, ","))
	}
	patch, err := json.Marshal(map[string]map[string]map[string]*string{"metadata": {"annotations": {Annotation: value}}})
	if err == nil {
		_, err = client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if err != nil {
		return fmt.Errorf("annotate the Node: %w", err)
	}
	return nil
}
