package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestChoose(t *testing.T) {
	const (
		dns      = "[sig-network] DNS should answer [Conformance]"
		sctp     = "[sig-network] Netpol should pass SCTP"
		slow     = "[sig-network] LoadBalancers should work [Slow]"
		internet = "[sig-network] Networking should provide Internet connection for containers"
	)
	names := []string{dns, sctp, slow, internet, "[sig-node] Pods should run [Conformance]"}
	specs, err := choose(names, "# The kernel\n# lacks it.\n"+sctp+"\n", regexp.MustCompile(""))
	if err != nil || len(specs) != 3 || specs[0] != (spec{name: slow}) ||
		!slices.Contains(specs, spec{name: dns}) || !slices.Contains(specs, spec{sctp, "The kernel lacks it."}) {
		t.Errorf("chose %v, %v", specs, err)
	}
	for _, c := range []struct{ list, focus, want string }{
		{"# A reason.\n\n" + sctp, "", "no reason"},
		{"# A reason.\n" + sctp + " too", "DNS", "not a selected spec"},
		{"", "Internet", "matches none"},
	} {
		if _, err := choose(names, c.list, regexp.MustCompile(c.focus)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with the list %q and the focus %q the error is %v, want %q", c.list, c.focus, err, c.want)
		}
	}
}

func TestOnlyASpecThatRanCanPass(t *testing.T) {
	const others = `{"LeafNodeType": "SynchronizedBeforeSuite", "State": "passed"}, {"LeafNodeType": "It", "State": "skipped"}`
	for nodes, want := range map[string]string{
		`, {"LeafNodeType": "It", "State": "passed"}`: "",
		``: "0 specs passed, where one was to run",
		`, {"LeafNodeType": "It", "State": "skipped", "Failure": {"Message": "needs 6 nodes"}}`: "skipped: needs 6 nodes",
		`, {"LeafNodeType": "It", "State": "failed", "Failure": {"Message": "no reply\nmore"}}`: "failed: no reply",
	} {
		got := ""
		if err := judge([]byte(`[{"SpecReports": [` + others + nodes + `]}]`)); err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("the report%s gives %q, want %q", nodes, got, want)
		}
	}
}

func TestSummaryCountsWhatNeverStarted(t *testing.T) {
	r := results{expected: 6, all: []result{{verdict: passed}, {verdict: passed}, {verdict: failed}, {verdict: skipped}}}
	if got, want := r.summary(), "\n2 passed, 3 failed, 1 skipped\n"; !strings.HasSuffix(got, want) {
		t.Errorf("the summary is %q, want it to end in %q", got, want)
	}
}
