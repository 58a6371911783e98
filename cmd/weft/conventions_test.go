package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/agentapi"
)

// withoutJSON are the commands that run a server or write a binary file.
var withoutJSON = []string{"weft agent", "weft agent probe", "weft proxy", "weft capture", "weft bugreport"}

func TestEveryCommandKeepsTheConventions(t *testing.T) {
	walk(newRootCommand(), func(cmd *cobra.Command) {
		if !cmd.HasParent() {
			return
		}
		expect := func(holds bool, rule string) {
			if !holds {
				t.Errorf("%s: %s", cmd.CommandPath(), rule)
			}
		}
		takesArguments := strings.Contains(cmd.Use, " ") && !strings.Contains(cmd.Use, " -")
		expect(cmd.Short != "" && unicode.IsUpper(rune(cmd.Short[0])) && !strings.HasSuffix(cmd.Short, "."), "Short is a capitalised phrase with no full stop")
		expect(strings.Contains(cmd.Example, cmd.CommandPath()), "Example shows the command")
		expect(cmd.Args != nil, "Args refuses stray arguments")
		expect(!takesArguments || cmd.ValidArgsFunction != nil || cmd.ValidArgs != nil, "its arguments can be completed")
		if !cmd.HasSubCommands() {
			expect(slices.Contains(withoutJSON, cmd.CommandPath()) || cmd.Flags().ShorthandLookup("o") != nil, "it takes -o json")
		}
		for name, short := range map[string]string{"namespace": "n", "filename": "f", writeFlag: "w"} {
			flag := cmd.Flags().Lookup(name)
			expect(flag == nil || flag.Shorthand == short || isDaemon(cmd), "--"+name+" is also -"+short)
			flag = cmd.Flags().ShorthandLookup(short)
			expect(short != "w" || flag == nil || flag.Name == name, "-w is --write, which kubectl-weft keeps on the user's machine")
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { expect(flag.Usage != "", "--"+flag.Name+" has a description") })
	})
}

var (
	exampleCommand = regexp.MustCompile(`(?m)(?:^ +|\| |-- )(?:kubectl )?weft ((?:'[^']*'|[^|>#&\n])*)`)
	exampleWord    = regexp.MustCompile(`'[^']*'|\S+`)
)

func TestEveryExampleParses(t *testing.T) {
	walk(newRootCommand(), func(owner *cobra.Command) {
		for _, example := range exampleCommand.FindAllStringSubmatch(owner.Example, -1) {
			args := exampleWord.FindAllString(example[1], -1)
			for i := range args {
				args[i] = strings.Trim(args[i], "'")
			}
			root := newRootCommand()
			walk(root, func(cmd *cobra.Command) { cmd.RunE = func(*cobra.Command, []string) error { return nil } })
			if err := execute(t.Context(), root, "weft", args); err != nil {
				t.Errorf("weft %s: %v", example[1], err)
			}
		}
	})
}

func TestEveryMistakeGetsANextStep(t *testing.T) {
	walk(newRootCommand(), func(cmd *cobra.Command) {
		for _, mistake := range []string{" --no-such-flag", " a b c d e"} {
			_, err := runAgainstAgent(t, strings.TrimPrefix(cmd.CommandPath(), "weft")+mistake)
			if err == nil || !strings.Contains(err.Error(), "'"+cmd.CommandPath()+" --help'") {
				t.Errorf("%s%s gives %v", cmd.CommandPath(), mistake, err)
			}
		}
	})
}

const hostile = "a\x1b[2J\r\u202eb"

// taint makes every string in value hostile, and gives every list an item.
func taint(value reflect.Value) {
	switch value.Kind() {
	case reflect.String:
		value.SetString(hostile)
	case reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		taint(value.Elem())
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		taint(value.Index(0))
	case reflect.Struct:
		for _, field := range value.Fields() {
			if field.CanSet() {
				taint(field)
			}
		}
	}
}

func serveTainted[T any](mux *http.ServeMux, path string) {
	agentapi.Handle(mux, path, func(*http.Request) (report T, _ error) {
		taint(reflect.ValueOf(&report).Elem())
		return report, nil
	})
}

// asksAgent says which commands only talk to a socket. The others act on this machine, so no test may run them blindly.
var asksAgent = map[string]bool{
	"bfd": true, "bgp": true, "doctor": true, "egress": true, "fastpath": true, "flows": true, "gateways": true, "http": true, "pods": true,
	"routes": true, "services": true, "status": true, "topology": true, "trace": true, "version": true, "vpc": true,
	"backup": false, "restore": false, "check": false, setupName: false, uninstallName: false,
}

// A command whose report is not served here gets a hostile error instead.
func TestNoCommandPrintsControlCharacters(t *testing.T) {
	mux := http.NewServeMux()
	agentapi.Handle(mux, "/", func(*http.Request) (struct{}, error) { return struct{}{}, errors.New(hostile) })
	serveTainted[agentapi.Status](mux, "/v1/status")
	serveTainted[[]agentapi.Vpc](mux, "/v1/vpcs")
	serveTainted[agentapi.Vpc](mux, "/v1/vpc")
	serveTainted[agentapi.Routing](mux, "/v1/routing")
	serveTainted[[]agentapi.Pod](mux, "/v1/pods")
	serveTainted[agentapi.FastPath](mux, "/v1/fastpath")
	serveTainted[[]agentapi.BFDSession](mux, "/v1/bfd")
	serveTainted[agentapi.BGP](mux, "/v1/bgp")
	serveTainted[[]agentapi.EgressGateway](mux, agentapi.EgressPath)
	serveTainted[[]agentapi.Service](mux, agentapi.ServicesPath)
	serveTainted[agentapi.Diagnosis](mux, agentapi.DoctorPath)
	serveTainted[[]agentapi.Gateway](mux, agentapi.GatewaysPath)
	serveTainted[[]agentapi.Route](mux, agentapi.RoutesPath)
	serveTainted[agentapi.Explanation](mux, agentapi.ExplainPath)
	socket := serveAgent(t, mux).Addr().String()

	walk(newRootCommand(), func(cmd *cobra.Command) {
		if cmd.Flags().Lookup("output") == nil {
			return
		}
		line := strings.Fields(cmd.CommandPath())[1:]
		asks, listed := asksAgent[line[0]]
		if !listed {
			t.Errorf("add %q to asksAgent", line[0])
		}
		if !asks {
			return
		}
		if cmd.Flags().Lookup("socket") != nil {
			line = append(line, "--socket", socket)
		}
		for _, format := range []string{"text", "json"} {
			var out strings.Builder
			for _, args := range [][]string{nil, {"status"}, {"a/b", "c/d"}} {
				runPrinting(t.Context(), &out, slices.Concat(line, args, []string{"-o", format}))
			}
			if strings.ContainsAny(out.String(), "\x1b\r\u202e") || !strings.Contains(out.String(), "[2J") {
				t.Errorf("%s -o %s should print the agent's text, escaped:\n%q", cmd.CommandPath(), format, out.String())
			}
		}
	})
}

func runPrinting(ctx context.Context, out io.Writer, args []string) {
	root := newRootCommand()
	root.SetOut(out)
	root.SetErr(out)
	if err := execute(ctx, root, "weft", args); err != nil {
		printError(out, err)
	}
}

func TestDoctorTellsByExitStatusAndColoursOnlyATerminal(t *testing.T) {
	warning := agentapi.Finding{Check: "maps", Result: agentapi.ResultWarning, Subject: "flows", Message: "tight", Remedy: "grow it"}
	mux := http.NewServeMux()
	serveTainted[agentapi.Status](mux, "/v1/status")
	agentapi.Handle(mux, agentapi.DoctorPath, func(*http.Request) (agentapi.Diagnosis, error) {
		return agentapi.Diagnosis{Node: "n", Healthy: true, Findings: []agentapi.Finding{warning}}, nil
	})
	agent := serveAgent(t, mux)
	const want = "CHECK  RESULT   DETAIL\nmaps   warning  flows: tight\n                remedy: grow it\n\nn: 0 failed, 1 warned, 0 skipped, 0 ok\n"
	if out, err := runAgainstAgent(t, "doctor"); out != want || err != nil {
		t.Errorf("got %v and\n%s", err, out)
	}
	if _, err := runAgainstAgent(t, "doctor --strict"); !errors.Is(err, errReported) {
		t.Errorf("with --strict: %v", err)
	}
	var screen strings.Builder
	runPrinting(t.Context(), output.Terminal{Writer: &screen, Colour: true}, []string{"doctor"})
	if plain := regexp.MustCompile("\x1b\\[[0-9]+m").ReplaceAllString(screen.String(), ""); plain != want || !strings.Contains(screen.String(), "\x1b[33mwarning") {
		t.Errorf("a terminal gets %q", screen.String())
	}
	agent.Close()
	if out, err := runAgainstAgent(t, "doctor -o json"); !errors.Is(err, errReported) || !strings.Contains(out, `"result": "failed"`) || !strings.Contains(out, "is not running") {
		t.Errorf("with no agent: %v\n%s", err, out)
	}
}
