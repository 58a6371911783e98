package trace

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// pipeline is one pass of a packet through a switch or router, as ovn-trace reports it.
type pipeline struct {
	egress          bool
	inport, outport string
	flows           []flow
	// output is the port at which the packet leaves the datapath, if it does.
	output string
}

// flow is a logical flow that matched.
type flow struct {
	stage    string
	priority int
	match    string
	actions  []string
}

func (f flow) does(prefix string) bool {
	return slices.ContainsFunc(f.actions, func(action string) bool { return strings.HasPrefix(action, prefix) })
}

// assigned returns the value that the flow gives to one of the fields, without its quotes, or "".
func (f flow) assigned(fields ...string) string {
	for _, action := range f.actions {
		if field, value, ok := strings.Cut(action, " = "); ok && slices.Contains(fields, field) {
			return strings.Trim(value, `";`)
		}
	}
	return ""
}

// conntrackLookups exceeds the number on any path. ovn-trace takes the result of each from a flag.
const conntrackLookups = 16

func (t *Tracer) runOVNTrace(ctx context.Context, f frame) ([]pipeline, error) {
	state := "--ct=new"
	if f.reply {
		state = "--ct=est,rpl"
	}
	args := slices.Repeat([]string{state}, conntrackLookups)
	args = append(args, "--detailed", "--no-friendly-names", "--select-id=1", f.from.Datapath.UUID, f.microflow())
	t.running.Lock()
	defer t.running.Unlock()
	// ovn-trace would wait for ever for a database that has gone.
	ctx, cancel := context.WithTimeout(ctx, ovnTraceTimeout)
	defer cancel()
	text, err := t.OVNTrace(ctx, args...)
	if err != nil {
		return nil, fmt.Errorf("run ovn-trace: %w", err)
	}
	pipelines := parseOVNTrace(text)
	if len(pipelines) == 0 {
		return nil, fmt.Errorf("ovn-trace found no path, perhaps because a port has just gone; try again. It said: %.300s", text)
	}
	return pipelines, nil
}

var (
	pipelineLine = regexp.MustCompile(`^(ingress|egress)\(dp="[^"]*", inport="([^"]*)"(?:, outport="([^"]*)")?\)`)
	flowStart    = regexp.MustCompile(`^\d+\. (l[sr]_\w+)(?: \([^)]*\))?: `)
	flowEnd      = regexp.MustCompile(`(?s)^(.*), priority (\d+), uuid [0-9a-f]+$`)
	outputLine   = regexp.MustCompile(`^/\* output to "([^"]*)"`)
)

func parseOVNTrace(text string) (pipelines []pipeline) {
	for lines := strings.Split(text, "\n"); len(lines) > 0; lines = lines[1:] {
		line := strings.TrimSpace(lines[0])
		if found := pipelineLine.FindStringSubmatch(line); found != nil {
			pipelines = append(pipelines, pipeline{egress: found[1] == "egress", inport: found[2], outport: found[3]})
			continue
		}
		if len(pipelines) == 0 {
			continue
		}
		p := &pipelines[len(pipelines)-1]
		if start := flowStart.FindStringSubmatch(line); start != nil {
			f, rest := flow{stage: start[1]}, line[len(start[0]):]
			// A user's match may span lines.
			for !strings.HasPrefix(rest, "no match") && !flowEnd.MatchString(rest) && len(lines) > 1 {
				lines = lines[1:]
				rest += "\n" + lines[0]
			}
			if end := flowEnd.FindStringSubmatch(rest); end != nil {
				f.match = end[1]
				f.priority, _ = strconv.Atoi(end[2])
			}
			p.flows = append(p.flows, f)
		} else if found := outputLine.FindStringSubmatch(line); found != nil {
			p.output = found[1]
		} else if len(p.flows) > 0 && line != "" {
			f := &p.flows[len(p.flows)-1]
			f.actions = append(f.actions, line)
		}
	}
	return pipelines
}
