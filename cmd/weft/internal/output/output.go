// Package output prints a command's report as text or as JSON. Reports hold
// text that tenants wrote, so neither form lets a control character reach the
// terminal. It touches only the writer that it is given.
package output

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// Format is the value of the -o flag.
type Format string

// The formats that every reporting command offers.
const (
	Text Format = "text"
	JSON Format = "json"
)

// AddFlag gives cmd the -o flag and returns where its value will be.
func AddFlag(cmd *cobra.Command) *Format {
	format := Text
	cmd.Flags().VarP(&format, "output", "o", "output format: text or json")
	// This fails only for a flag that is absent or already has a completion.
	_ = cmd.RegisterFlagCompletionFunc("output",
		cobra.FixedCompletions([]string{string(Text), string(JSON)}, cobra.ShellCompDirectiveNoFileComp))
	return &format
}

func (f *Format) String() string { return string(*f) }

// Type names the flag's value in help text.
func (f *Format) Type() string { return "format" }

// Set parses the flag.
func (f *Format) Set(value string) error {
	if Format(value) != Text && Format(value) != JSON {
		return errors.New("use text or json")
	}
	*f = Format(value)
	return nil
}

// Print writes report to w as JSON, or calls text to write it for people.
func (f *Format) Print(w io.Writer, report any, text func(io.Writer) error) error {
	if *f != JSON {
		return text(w)
	}
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(report); err != nil {
		return fmt.Errorf("encode the report: %w", err)
	}
	_, err := io.WriteString(w, escapeJSON(encoded.String()))
	return err
}

// escapeJSON covers what encoding/json lets through: DEL, the C1 controls and
// the bidirectional overrides. They can occur only inside strings.
func escapeJSON(encoded string) string {
	var escaped strings.Builder
	for _, r := range encoded {
		if r == '\n' || unicode.IsGraphic(r) {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	return escaped.String()
}

// Escape returns s as one printable line: control characters, invisible ones
// and invalid bytes become Go escapes such as \n and \x1b.
func Escape(s string) string {
	var escaped strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			escaped.WriteString(s[:size])
		} else {
			escaped.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		}
		s = s[size:]
	}
	return escaped.String()
}
