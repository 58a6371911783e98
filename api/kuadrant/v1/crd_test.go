package v1_test

import (
	"encoding/json"
	"testing"

	"github.com/weftnet/weft/api/crdtest"
	kuadrantv1 "github.com/weftnet/weft/api/kuadrant/v1"
)

func TestCRDAcceptsAllThatKuadrantsDo(t *testing.T) {
	for _, file := range []string{"ratelimitpolicies-v1-kuadrant-v1.5.2.yaml", "ratelimitpolicies-v1beta2-kuadrant-v0.6.1.yaml"} {
		crdtest.AcceptsAsMuch(t, crdtest.Upstream(t, file)[0])
	}
}

func TestCountersKeepTheirForm(t *testing.T) {
	const both = `["request.host",{"expression":"request.host"}]`
	var counters []kuadrantv1.Counter
	if err := json.Unmarshal([]byte(both), &counters); err != nil {
		t.Fatal(err)
	}
	if again, err := json.Marshal(counters); err != nil || string(again) != both {
		t.Errorf("got %s, %v; want %s", again, err, both)
	}
}
