package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestPluginSendsTheCommandLineWithoutItsOwnFlags(t *testing.T) {
	for typed, want := range map[string]string{
		"--node|n1|vpcs|blue|-ojson":                      "vpc|--output=json|--|blue",
		"http|--context=c|explain|-H|A: b, c|-H|--node|u": "http|explain|--header=A: b, c|--header=--node|--|u",
		"doctor|--all-nodes|--strict":                     "doctor|--strict=true|--",
		"bugreport|-w|here.tgz":                           "bugreport|--write=-|--",
		"bugreport":                                       "bugreport|--write=-|--",
	} {
		args, root := strings.Split(typed, "|"), newRootCommand()
		ctx := becomePlugin(t.Context(), root, args)
		var got []string
		walk(root, func(cmd *cobra.Command) {
			cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
				got, err = (&plugin{args: args, flags: root.PersistentFlags()}).commandLine(cmd)
				return err
			}
		})
		root.SetArgs(args)
		if err := root.ExecuteContext(ctx); err != nil || strings.Join(got, "|") != want {
			t.Errorf("%s: got %q, %v; want %s", typed, got, err, want)
		}
	}
}

func TestPluginFindsPodsInArguments(t *testing.T) {
	cmd := &cobra.Command{Use: "trace"}
	cmd.Flags().String("namespace", "shop", "")
	cmd.Flags().String("pod", "a/flag", "")
	got := fmt.Sprint(podsNamed(cmd, []string{"10.0.0.1:80", "[fd00::1]:80", "fd00::1", "svc/a/b", "web:80", "pod/a/b", "a/c:53", "../x"}))
	if want := "[{shop web} {a b} {a c} {a flag}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestPluginReadsFilesHereAndRunsNoDaemon(t *testing.T) {
	t.Setenv("KUBECONFIG", t.TempDir()+"/absent")
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for line, want := range map[string]string{
		"check -f ../../examples/standalone":                               "0 invalid",
		"http explain -f ../../examples/standalone http://localhost:8080/": "302, redirected",
		"doctor --preflight":                                               "copy weft to the node",
		"doctor --help":                                                    "  kubectl weft doctor\n",
		"status":                                                           "set KUBECONFIG",
		"agent":                                                            "unknown command",
	} {
		var out strings.Builder
		root := newRootCommand()
		root.SetOut(&out)
		if err := execute(t.Context(), root, pluginName, strings.Fields(line)); !strings.Contains(fmt.Sprint(out.String(), err), want) {
			t.Errorf("%s gives %v and\n%s", line, err, &out)
		}
	}
	var out strings.Builder
	root := newRootCommand()
	root.SetOut(&out)
	root.SetErr(&out)
	if err := execute(t.Context(), root, pluginCompletionName, []string{"fastpath", "o"}); err != nil || !slices.Contains(strings.Fields(out.String()), "off") {
		t.Errorf("completion gives %v and\n%s", err, &out)
	}
}
