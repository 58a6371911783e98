package e2e

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestVpcNeedsNoSpec(t *testing.T) {
	c := New(t)
	for i, spec := range []string{"spec: {}", "spec:", ""} {
		manifest := fmt.Sprintf("apiVersion: kubeovn.io/v1\nkind: Vpc\nmetadata: {name: %s}\n%s\n", c.Name(fmt.Sprint("bare", i)), spec)
		c.AwaitCondition(c.Apply("", manifest)[0], "Ready", metav1.ConditionTrue)
	}
}
