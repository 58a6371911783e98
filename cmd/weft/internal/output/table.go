package output

import (
	"cmp"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// Table collects rows and prints them in aligned columns.
type Table struct {
	rows [][]string

	colouredColumn int
	colours        map[string]Colour
}

// NewTable starts a table. With no headers it has no header line.
func NewTable(headers ...string) *Table {
	table := &Table{}
	if len(headers) > 0 {
		table.Row(headers...)
	}
	return table
}

// Colour has a terminal show the cells of one column in the colours of their texts.
func (t *Table) Colour(column int, byText map[string]Colour) *Table {
	t.colouredColumn, t.colours = column, byText
	return t
}

// Row adds a row. Cells are escaped, and an empty one shows as "-" so that
// scripts can count columns.
func (t *Table) Row(cells ...string) *Table {
	shown := make([]string, len(cells))
	for i, cell := range cells {
		shown[i] = cmp.Or(Escape(cell), "-")
	}
	t.rows = append(t.rows, shown)
	return t
}

// Write prints the table.
func (t *Table) Write(w io.Writer) error {
	const gap = 2
	aligned := tabwriter.NewWriter(w, 0, 0, gap, ' ', 0)
	coloured := t.colours != nil && HasColour(w)
	for _, row := range t.rows {
		if at := t.colouredColumn; coloured && at < len(row) {
			// Every cell gets codes of one length, which keeps the columns aligned.
			row = slices.Clone(row)
			row[at] = Paint(w, cmp.Or(t.colours[row[at]], usual), row[at])
		}
		if _, err := io.WriteString(aligned, strings.Join(row, "\t")+"\n"); err != nil {
			return err
		}
	}
	return aligned.Flush()
}
