package northbound

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Dump lists the rows of units, one per line and sorted, for golden files and debugging.
func Dump(units []*Unit) string {
	parents := map[ID][]string{}
	for _, u := range units {
		for _, link := range u.Links {
			id := ID{link.Relation.Child, link.Child}
			parents[id] = append(parents[id], link.Parent)
		}
	}
	var lines []string
	for _, u := range units {
		for _, row := range u.Rows {
			line := row.Table.Name
			if in := parents[row.ID]; len(in) > 0 {
				line += " in " + strings.Join(slices.Sorted(slices.Values(in)), ",")
			}
			lines = append(lines, line+":"+dumpColumns(row)+"\n")
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

func dumpColumns(row Row) string {
	var text strings.Builder
	for _, column := range row.Table.DataColumns() {
		value := reflect.Indirect(row.Table.Field(row.Value, column))
		switch {
		case column == ColumnExternalIDs:
			if field := value.MapIndex(reflect.ValueOf(KeyField)); field.IsValid() {
				fmt.Fprintf(&text, " (%s)", field)
			}
		case !value.IsValid(), value.Kind() != reflect.Int && value.Kind() != reflect.Bool && value.Len() == 0:
		default:
			fmt.Fprintf(&text, " %s=%v", column, value)
		}
	}
	return text.String()
}
