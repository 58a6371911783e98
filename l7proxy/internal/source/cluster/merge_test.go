package cluster

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

const (
	then = "2020-01-01T00:00:00Z"
	now  = "2030-01-01T00:00:00Z"
)

func condition(kind, status string, generation int, at string) string {
	return fmt.Sprintf(`{"type":%q,"status":%q,"observedGeneration":%d,"lastTransitionTime":%q,"reason":"R","message":""}`, kind, status, generation, at)
}

func parent(name, controller string, conditions ...string) string {
	return fmt.Sprintf(`{"parentRef":{"name":%q},"controllerName":%q,"conditions":[%s]}`, name, controller, strings.Join(conditions, ","))
}

func list(field string, items ...string) string {
	return fmt.Sprintf(`{%q:[%s]}`, field, strings.Join(items, ","))
}

func TestStatusPatch(t *testing.T) {
	theirs := parent("g", "other/c", condition("Accepted", "False", 1, then))
	ours := func(status string, generation int, at string) string {
		return parent("g", "weft/c", condition("Accepted", status, generation, at))
	}
	wanted := list("parents", ours("True", 0, then))
	for _, test := range []struct{ name, current, want, patch string }{
		{"joins another controller", list("parents", theirs), wanted, list("parents", theirs, ours("True", 2, now))},
		{"writes nothing twice, in either order", list("parents", ours("True", 2, then), theirs), wanted, ""},
		{"keeps the time of an unchanged verdict", list("parents", ours("True", 1, then), theirs), wanted, list("parents", ours("True", 2, then), theirs)},
		{"dates a changed verdict", list("parents", ours("False", 2, then)), wanted, list("parents", ours("True", 2, now))},
		{"withdraws only its own", list("parents", ours("True", 2, then), theirs), `{}`, list("parents", theirs)},
		{"leaves an empty list", list("parents", ours("True", 2, then)), `{}`, list("parents")},
		{"leaves a foreign Gateway alone", list("conditions", condition("Accepted", "True", 1, then)), `{}`, ""},
		{
			"keeps others' conditions and drops its own stale ones",
			list("conditions", condition("weftnet.io/Old", "True", 1, then), condition("other.io/Affected", "True", 1, then)),
			list("conditions", condition("Accepted", "True", 0, then)),
			list("conditions", condition("Accepted", "True", 2, now), condition("other.io/Affected", "True", 1, then)),
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			var want gatewayapi.Status
			if err := json.Unmarshal([]byte(test.want), &want); err != nil {
				t.Fatal(err)
			}
			e := &entry{
				object:          &gatewayapi.Object{Value: &gatewayv1.HTTPRoute{ObjectMeta: metav1.ObjectMeta{Generation: 2}}},
				resourceVersion: "7", status: []byte(test.current),
			}
			got := statusPatch(e, want, []string{"weft/c"}, metav1.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC))
			expected := test.patch
			if expected != "" {
				expected = `{"metadata":{"resourceVersion":"7"},"status":` + expected + `}`
			}
			if string(got) != expected {
				t.Errorf("\n got %s\nwant %s", got, expected)
			}
		})
	}
}
