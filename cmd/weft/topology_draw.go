package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/problem"
)

var healthColours = map[string]output.Colour{
	agentapi.HealthOK:      output.Green,
	agentapi.HealthWarning: output.Yellow,
	agentapi.HealthFailing: output.Red,
}

// drawTree aligns its own columns, since a Table would escape the colours.
func drawTree(w io.Writer, t agentapi.Topology) {
	type line struct {
		name, stem string
		item       agentapi.TopologyItem
	}
	var lines []line
	for _, v := range t.Vpcs {
		children := slices.Clone(v.Subnets)
		for _, peer := range v.Peers {
			children = append(children, healthy(problem.Ref{Kind: "Vpc", Name: peer}, "peered"))
		}
		children = append(children, v.Egress...)
		stem := ""
		if len(children) > 0 {
			stem = "│"
		}
		lines = append(lines, line{v.Object.String(), stem, v.TopologyItem})
		for i, child := range children {
			if i < len(children)-1 {
				lines = append(lines, line{"├─ " + child.Object.String(), "│", child})
			} else {
				lines = append(lines, line{"└─ " + child.Object.String(), "", child})
			}
		}
	}
	for _, g := range t.Gateways {
		lines = append(lines, line{g.Object.String(), "", g})
	}
	width := 0
	for _, l := range lines {
		width = max(width, utf8.RuneCountInString(output.Escape(l.name)))
	}
	for _, l := range lines {
		health := output.Paint(w, healthColours[l.item.Health], fmt.Sprintf("%-7s", l.item.Health))
		fmt.Fprintf(w, "%-*s  %s  %s\n", width, output.Escape(l.name), health, output.Escape(l.item.Detail))
		for _, text := range l.item.Problems {
			fmt.Fprintf(w, "%-*s  %s\n", width, l.stem, output.Escape(text))
		}
	}
	for _, note := range t.Notes {
		fmt.Fprintf(w, "Note: %s\n", note)
	}
}

// graph numbers its vertices, so that no name becomes syntax.
type graph struct {
	vertices []agentapi.TopologyItem
	// members join a VPC to what it has, and peerings two VPCs.
	members, peerings [][2]int
}

func newGraph(t agentapi.Topology) (g graph) {
	numbers := map[string]int{}
	for _, v := range t.Vpcs {
		own := len(g.vertices)
		numbers[v.Object.Name] = own
		g.vertices = append(g.vertices, v.TopologyItem)
		for _, child := range slices.Concat(v.Subnets, v.Egress) {
			g.members = append(g.members, [2]int{own, len(g.vertices)})
			g.vertices = append(g.vertices, child)
		}
		for _, peer := range v.Peers {
			if earlier, drawn := numbers[peer]; drawn {
				g.peerings = append(g.peerings, [2]int{earlier, own})
			}
		}
	}
	g.vertices = append(g.vertices, t.Gateways...)
	return g
}

func label(item agentapi.TopologyItem, quote func(string) string, newline string) string {
	lines := []string{item.Object.String(), item.Detail}
	for _, text := range item.Problems {
		lines = append(lines, item.Health+": "+text)
	}
	for i := range lines {
		lines[i] = quote(output.Escape(lines[i]))
	}
	return strings.Join(lines, newline)
}

// The fills of a drawing's vertices.
const okFill, warningFill, failingFill = "#d5f0d5", "#ffeeb3", "#f7c5c5"

func drawMermaid(w io.Writer, t agentapi.Topology) {
	quote := func(text string) string {
		var quoted strings.Builder
		for _, r := range text {
			if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" /.,:-_", r) {
				quoted.WriteRune(r)
			} else {
				fmt.Fprintf(&quoted, "#%d;", r)
			}
		}
		return quoted.String()
	}
	g := newGraph(t)
	fmt.Fprintln(w, "flowchart LR")
	for i, item := range g.vertices {
		fmt.Fprintf(w, "  n%d[\"%s\"]:::%s\n", i, label(item, quote, "<br>"), item.Health)
	}
	for _, edge := range g.members {
		fmt.Fprintf(w, "  n%d --- n%d\n", edge[0], edge[1])
	}
	for _, edge := range g.peerings {
		fmt.Fprintf(w, "  n%d <-->|peering| n%d\n", edge[0], edge[1])
	}
	fmt.Fprintf(w, "  classDef ok fill:%s,color:#000\n", okFill)
	fmt.Fprintf(w, "  classDef warning fill:%s,color:#000\n", warningFill)
	fmt.Fprintf(w, "  classDef failing fill:%s,color:#000\n", failingFill)
}

func drawDOT(w io.Writer, t agentapi.Topology) {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;").Replace
	g := newGraph(t)
	fills := map[string]string{agentapi.HealthOK: okFill, agentapi.HealthWarning: warningFill, agentapi.HealthFailing: failingFill}
	fmt.Fprint(w, "graph weft {\n  rankdir=LR\n  node [shape=box, style=filled]\n")
	for i, item := range g.vertices {
		fmt.Fprintf(w, "  n%d [label=\"%s\", fillcolor=%q]\n", i, label(item, quote, `\n`), fills[item.Health])
	}
	for _, edge := range g.members {
		fmt.Fprintf(w, "  n%d -- n%d\n", edge[0], edge[1])
	}
	for _, edge := range g.peerings {
		fmt.Fprintf(w, "  n%d -- n%d [label=\"peering\", style=dashed]\n", edge[0], edge[1])
	}
	fmt.Fprintln(w, "}")
}
