package manifest

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

type limit struct {
	Rate   *int   `json:"rate"`
	Window string `json:"window"`
}

type limits struct {
	Limits map[string]limit `json:"limits"`
}

func TestDecodeJSONReportsEveryFaultAndKeepsTheRest(t *testing.T) {
	var got limits
	faults := DecodeJSON([]byte(`{"limits": {
		"a": {"rate": "1", "window": "1s"},
		"b": {"rate": 2, "Window": "1m"},
		"c": {"window": "1h", "window": "2h"}}}`), "spec", &got)
	wantFaults := Faults{
		{"spec.limits.a.rate", 2, ReasonWrongType, "is a string where a number belongs; write digits, without quotes", ""},
		{"spec.limits.b.Window", 3, ReasonUnknownField, `there is no such field; did you mean "window"?`, "window"},
		{"spec.limits.c.window", 4, ReasonDuplicateField, "appears twice, and the first would be lost; join them or remove one", ""},
	}
	if diff := cmp.Diff(wantFaults, faults); diff != "" {
		t.Error(diff)
	}
	want := limits{map[string]limit{"a": {Window: "1s"}, "b": {Rate: new(2)}, "c": {Window: "2h"}}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestDecodeJSONWantsOneValue(t *testing.T) {
	for text, want := range map[string]string{
		"":          "is empty",
		"{}\n{}":    "line 2: text follows the value",
		`{"limits"`: "the JSON ends too early",
		"[]":        "is a list where a mapping belongs",
	} {
		if err := DecodeJSON([]byte(text), "", new(limits)).Err(); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestDecodeYAML(t *testing.T) {
	var got limit
	err := DecodeYAML("window: 1s\nrat: 1\n", &got).Err()
	if want := `line 2: rat: there is no such field; did you mean "rate"?`; err == nil || err.Error() != want || got.Window != "1s" {
		t.Errorf("got %v and %v, want %q and the window", err, got, want)
	}
}
