package bpflb

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestNodeHealthAnswersAsKubeProxyDoes(t *testing.T) {
	tainted := func(key string) *corev1.Node {
		return &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: key}}}}
	}
	for name, c := range map[string]struct {
		node           *corev1.Node
		sinceUpdate    time.Duration
		healthz, livez int
		body           string
	}{
		"well":          {&corev1.Node{}, time.Minute - 1, 200, 200, `"nodeEligible":true,"healthy":true`},
		"stale":         {&corev1.Node{}, time.Minute, 503, 503, `"nodeEligible":true,"healthy":false`},
		"cordoned":      {tainted(corev1.TaintNodeUnschedulable), 0, 200, 200, `"nodeEligible":true`},
		"scaled down":   {tainted("ToBeDeletedByClusterAutoscaler"), 0, 503, 200, `"nodeEligible":false,"healthy":true`},
		"being deleted": {&corev1.Node{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())}}, 0, 503, 200, `"nodeEligible":false`},
		"deleted":       {nil, 0, 503, 200, `"nodeEligible":false`},
	} {
		now := time.Now()
		health := NewNodeHealth(func() (*corev1.Node, bool) { return c.node, c.node != nil }, func() time.Time { return now })
		now = now.Add(time.Hour)
		health.Updated()
		now = now.Add(c.sinceUpdate)
		get := func(path string) *httptest.ResponseRecorder {
			reply := httptest.NewRecorder()
			health.Handler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
			return reply
		}
		if reply := get("/healthz"); reply.Code != c.healthz || !strings.Contains(reply.Body.String(), c.body) {
			t.Errorf("%s: /healthz gave %d %s; want %d with %s", name, reply.Code, reply.Body, c.healthz, c.body)
		}
		if reply := get("/livez"); reply.Code != c.livez || strings.Contains(reply.Body.String(), "nodeEligible") {
			t.Errorf("%s: /livez gave %d %s; want %d", name, reply.Code, reply.Body, c.livez)
		}
	}
}
