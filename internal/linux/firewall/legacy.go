package firewall

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/internal/linux/namespaces"
)

const legacyTimeout = 15 * time.Second

// legacyTable is the filter table of iptables-legacy or ip6tables-legacy. It is
// read and written by the node's own programs, which know its extensions and its lock.
type legacyTable struct {
	program string
	run     func(suffix, stdin string, args ...string) (string, error)
	chains  map[string][]rule
}

func (t *legacyTable) String() string { return t.program + " filter" }

func (t *legacyTable) rules(chain string) ([]rule, error) { return t.chains[chain], nil }

func legacyChains(ctx context.Context, ns netns.NsHandle) (found []chain, err error) {
	for _, family := range []string{"ip", "ip6"} {
		// Running the program would create the table.
		if !hasLegacyFilter(ns, family) {
			continue
		}
		t := &legacyTable{program: family + "tables-legacy"}
		t.run = func(suffix, stdin string, args ...string) (string, error) {
			ctx, cancel := context.WithTimeout(ctx, legacyTimeout)
			defer cancel()
			return namespaces.RunOnNode(ctx, ns, stdin, t.program+suffix, args...)
		}
		saved, failure := t.run("-save", "", "--table", "filter")
		if failure != nil {
			// Without the program, nothing on the node can have set up a firewall in the table.
			if !errors.Is(failure, exec.ErrNotFound) {
				err = errors.Join(err, failure)
			}
			continue
		}
		t.parse(saved)
		for at, name := range []string{input: "INPUT", forward: "FORWARD"} {
			found = append(found, chain{
				table: t, name: name, hook: hook(at), ipv4: family == "ip", ipv6: family == "ip6",
				dropPolicy: strings.Contains(saved, "\n:"+name+" DROP "),
			})
		}
	}
	return found, err
}

func hasLegacyFilter(ns netns.NsHandle, family string) bool {
	var names []byte
	// A kernel without the module lacks the file.
	_ = namespaces.Do(ns, func() (err error) {
		names, err = os.ReadFile("/proc/thread-self/net/" + family + "_tables_names")
		return err
	})
	return slices.Contains(strings.Fields(string(names)), "filter")
}

var commentOption = regexp.MustCompile(` -m comment --comment ("(?:[^"\\]|\\.)*"|\S+)`)

// parse reads the output of iptables-save, which declares the chains first.
func (t *legacyTable) parse(saved string) {
	t.chains = map[string][]rule{}
	for line := range strings.SplitSeq(saved, "\n") {
		words := strings.Fields(commentOption.ReplaceAllString(line, ""))
		switch {
		case strings.HasPrefix(line, ":"):
			t.chains[words[0][1:]] = nil
		case strings.HasPrefix(line, "-A "):
			r := t.parseRule(words[2:])
			r.text = strings.TrimPrefix(line, "-A ")
			if comment := commentOption.FindStringSubmatch(line); comment != nil {
				r.comment = strings.Trim(comment[1], `"`)
			}
			t.chains[words[1]] = append(t.chains[words[1]], r)
		}
	}
}

func (t *legacyTable) parseRule(words []string) rule {
	at := slices.IndexFunc(words, func(word string) bool { return word == "-j" || word == "-g" })
	if at < 0 || at == len(words)-1 {
		return rule{action: observes, conditional: len(words) > 0}
	}
	r := rule{conditional: at > 0, origin: legacyOrigin(words[:at]), target: words[at+1]}
	switch _, isChain := t.chains[r.target]; {
	case words[at] == "-g":
		r.action = goesTo
	case isChain:
		r.action = jumps
	default:
		r.action = targetAction(r.target)
	}
	return r
}

// targetAction classifies a target of iptables that is not a chain.
func targetAction(target string) action {
	switch target {
	case "LOG", "NFLOG":
		return observes
	case "ACCEPT", "RETURN":
		return leaves
	case "DROP", "REJECT":
		return denies
	default:
		return modifies
	}
}

func (t *legacyTable) replace(chain string, found chainState, openings []opening) error {
	lines := []string{"*filter"}
	for _, r := range found.own {
		lines = append(lines, "-D "+r.text)
	}
	for i, o := range openings {
		lines = append(lines, fmt.Sprintf("-I %s %d %s", chain, found.place+i+1, o.options()))
	}
	_, err := t.run("-restore", strings.Join(append(lines, "COMMIT\n"), "\n"), "--noflush", "--wait")
	return err
}

func (o opening) options() string {
	var options []string
	if o.in != "" {
		options = append(options, "-i "+o.in)
	}
	if o.out != "" {
		options = append(options, "-o "+o.out)
	}
	if o.destination.IsValid() {
		options = append(options, "-d "+o.destination.String())
	}
	if o.protocol != "" {
		options = append(options, fmt.Sprintf("-p %s --dport %d", o.protocol, o.port))
	}
	return fmt.Sprintf("%s -m comment --comment %q -j ACCEPT", strings.Join(options, " "), o.comment())
}
