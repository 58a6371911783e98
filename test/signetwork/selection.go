package main

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// selection matches the conformance specs, and the groups that are about Services and NetworkPolicy.
var selection = regexp.MustCompile(`^\[sig-network\] (.*\[Conformance\]|.*Granular Checks: Services|` +
	`\[Feature:IPv6DualStack\] should create .*service|` +
	`Services |Service CIDRs |Conntrack |Connectivity Pod Lifecycle |LoadBalancers |Topology Hints |Traffic Distribution |Netpol )`)

//go:embed skipped.txt
var skipList string

// spec is one of the suite's tests.
type spec struct {
	name string
	// skipReason is set if the spec cannot run in the lab.
	skipReason string
}

// serial reports whether the spec needs the cluster to itself.
func (s spec) serial() bool { return strings.Contains(s.name, "[Serial]") }

// id is short, and the same in every run.
func (s spec) id() string { return fmt.Sprintf("%x", sha256.Sum256([]byte(s.name)))[:8] }

// rank puts first the specs that take longest, and those that race a terminating pod's 100 s and so need idle CPUs.
func (s spec) rank() int {
	early := []string{"rolling update", "terminating endpoints", "affinity timeout", "[Slow]"}
	for i, words := range early {
		if strings.Contains(s.name, words) {
			return i
		}
	}
	return len(early)
}

// choose returns the selected specs that match focus, in the order in which to start them.
func choose(names []string, skipList string, focus *regexp.Regexp) ([]spec, error) {
	reasons, err := parseSkipList(skipList)
	if err != nil {
		return nil, err
	}
	var specs []spec
	for _, name := range names {
		if !selection.MatchString(name) {
			continue
		}
		if focus.MatchString(name) {
			specs = append(specs, spec{name, reasons[name]})
		}
		delete(reasons, name)
	}
	for name := range reasons {
		return nil, fmt.Errorf("skipped.txt lists %q, which is not a selected spec; correct or remove it", name)
	}
	if len(specs) == 0 {
		return nil, fmt.Errorf("FOCUS %q matches none of the selected specs", focus)
	}
	// Going by id mixes the groups that mostly wait with those that keep the CPUs busy.
	slices.SortFunc(specs, func(a, b spec) int { return cmp.Or(a.rank()-b.rank(), cmp.Compare(a.id(), b.id())) })
	return specs, nil
}

// parseSkipList returns the reason for each name. A paragraph is a reason in lines that start with #, and then names.
func parseSkipList(list string) (map[string]string, error) {
	reasons := map[string]string{}
	reason := ""
	for line := range strings.Lines(list) {
		line = strings.TrimSpace(line)
		switch {
		case line == "":
			reason = ""
		case strings.HasPrefix(line, "#"):
			reason = strings.TrimSpace(reason + line[1:])
		case reason == "":
			return nil, fmt.Errorf("skipped.txt gives no reason for %q; add a line that starts with # above it", line)
		default:
			reasons[line] = reason
		}
	}
	return reasons, nil
}
