package main

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weftnet/weft/test/testenv"
)

const referenceHead = `<!-- Written by 'make generate' from cmd/weft. -->
# Commands and flags

This is what ` + "`--help`" + ` prints. [The CLI](cli.md) has what the commands share, and ` + "`kubectl weft`" + `.

| Command | Does |
|---|---|
`

func TestCommandReferenceIsCurrent(t *testing.T) {
	var index, sections strings.Builder
	walk(newRootCommand(), func(cmd *cobra.Command) {
		if !cmd.HasParent() || cmd.Hidden {
			return
		}
		path := cmd.CommandPath()
		fmt.Fprintf(&index, "| [`%s`](#%s) | %s |\n", path, strings.ReplaceAll(path, " ", "-"), cmd.Short)
		cmd.DisableFlagsInUseLine = true
		fmt.Fprintf(&sections, "\n## %s\n\n```text\n%s\n\nUsage:\n  %s\n\nExamples:\n%s\n```\n", path, cmp.Or(cmd.Long, cmd.Short+"."), cmd.UseLine(), cmd.Example)
		if cmd.HasAvailableLocalFlags() {
			sections.WriteString("\n| Flag | Default | Meaning |\n|---|---|---|\n")
			cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) { sections.WriteString(flagRow(flag)) })
		}
	})
	testenv.Generated(t, "../../docs/commands.md", referenceHead+index.String()+sections.String())
}

// statedDefault ends the description of a flag whose zero value stands for something else.
var statedDefault = regexp.MustCompile(` \(default:? (.*)\)$`)

func flagRow(flag *pflag.Flag) string {
	if flag.Hidden {
		return ""
	}
	kind, usage := pflag.UnquoteUsage(flag)
	name := strings.TrimSpace("--" + flag.Name + " " + kind)
	if flag.Shorthand != "" {
		name = "-" + flag.Shorthand + ", " + name
	}
	var value string
	if stated := statedDefault.FindStringSubmatch(usage); stated != nil {
		value, usage = stated[1], strings.TrimSuffix(usage, stated[0])
	} else if !slices.Contains([]string{"", "[]", "0", "0s", "false"}, flag.DefValue) {
		value = "`" + strings.Trim(flag.DefValue, "[]") + "`"
	}
	return fmt.Sprintf("| `%s` | %s | %s |\n", name, value, strings.ReplaceAll(usage, "|", `\|`))
}
