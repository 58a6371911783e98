package output_test

import (
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
)

func TestEscape(t *testing.T) {
	for in, want := range map[string]string{
		`plain "é" 网络 \`:  `plain "é" 网络 \`,
		"a\tb\r\n":        `a\tb\r\n`,
		"\x1b[2J\x7f":     `\x1b[2J\x7f`,
		"\u009b\u202eabc": `\u009b\u202eabc`,
		"\xff\ufffd":      `\xff` + "\ufffd",
	} {
		if got := output.Escape(in); got != want {
			t.Errorf("Escape(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestTableAlignsAndEscapes(t *testing.T) {
	var got strings.Builder
	if err := output.NewTable("NAME", "VPC", "NOTE").Row("a\tlong", "", "x\ny").Write(&got); err != nil {
		t.Fatal(err)
	}
	if want := "NAME     VPC  NOTE\na\\tlong  -    x\\ny\n"; got.String() != want {
		t.Errorf("got\n%swant\n%s", &got, want)
	}
}

func TestFlagChoosesTheFormat(t *testing.T) {
	const report = "a && b \u009b\u202e\U000e0001"
	cmd := &cobra.Command{}
	format := output.AddFlag(cmd)
	printed := func() string {
		var out strings.Builder
		if err := format.Print(&out, report, output.NewTable("TEXT").Write); err != nil {
			t.Fatal(err)
		}
		return out.String()
	}
	if got := printed(); got != "TEXT\n" {
		t.Errorf("the default format printed %q", got)
	}

	if err := cmd.ParseFlags([]string{"-o", "json"}); err != nil {
		t.Fatal(err)
	}
	if got, want := printed(), `"a && b \u009b\u202e\udb40\udc01"`+"\n"; got != want {
		t.Errorf("JSON is %q, want %q", got, want)
	}
	var decoded string
	if err := json.Unmarshal([]byte(printed()), &decoded); err != nil || decoded != report {
		t.Errorf("JSON decodes to %q, %v", decoded, err)
	}

	cmd.SetErr(io.Discard)
	if err := cmd.ParseFlags([]string{"-o", "yaml"}); err == nil || !strings.Contains(err.Error(), "use text or json") {
		t.Errorf("-o yaml gave %v", err)
	}
}
