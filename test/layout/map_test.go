package layout

import (
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	mapPage   = "docs/architecture.md"
	mapHeader = "| Folder | Job |\n|---|---|\n"
)

var quoted = regexp.MustCompile("`([^`]+)`")

// readMap returns the names that each row of the map has in backquotes, by the top-level folder that the row is about.
func readMap(t *testing.T) map[string][]string {
	t.Helper()
	page, err := fs.ReadFile(checkout, mapPage)
	_, table, found := strings.Cut(string(page), mapHeader)
	if err != nil || !found {
		t.Fatalf("find the table %q in %s: %v", mapHeader, mapPage, err)
	}
	table, _, _ = strings.Cut(table, "\n\n")
	rows := map[string][]string{}
	for row := range strings.Lines(table) {
		var names []string
		for _, match := range quoted.FindAllStringSubmatch(row, -1) {
			names = append(names, strings.TrimSuffix(match[1], "/"))
		}
		if len(names) == 0 {
			t.Fatalf("%s: the row %q names no folder", mapPage, row)
		}
		rows[names[0]] = names[1:]
	}
	return rows
}

// The map must name each top-level folder of Go code, and the packages directly in it or in its folder internal.
// It may leave out tests' helpers that lie beside the product.
func TestTheMapNamesEveryPackage(t *testing.T) {
	rows, children := readMap(t), parse(t).children()
	for _, top := range children["."] {
		names, hasRow := rows[top]
		if !hasRow {
			t.Errorf("%s has no row for %s/", mapPage, top)
			continue
		}
		for _, folder := range slices.Concat(children[top], children[top+"/internal"]) {
			name := path.Base(folder)
			if name != "internal" && !strings.HasSuffix(name, "test") && !slices.Contains(names, name) {
				t.Errorf("%s: the row of %s/ does not name %s", mapPage, top, folder)
			}
		}
	}
}

// Whatever a row has in backquotes is the name of a folder, at any depth below the row's own.
func TestTheMapNamesOnlyWhatExists(t *testing.T) {
	for top, names := range readMap(t) {
		err := fs.WalkDir(checkout, top, func(_ string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				names = slices.DeleteFunc(names, func(name string) bool { return name == entry.Name() })
			}
			return err
		})
		if err != nil {
			t.Errorf("%s: %v", mapPage, err)
		} else if len(names) > 0 {
			t.Errorf("%s: there are no folders %q below %s/", mapPage, names, top)
		}
	}
}
