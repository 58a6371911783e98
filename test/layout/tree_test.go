package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
)

const module = "github.com/weftnet/weft/"

var checkout = os.DirFS("../..")

// tree is the module's Go files, whatever their build constraints.
type tree struct {
	positions *token.FileSet
	// packages has the files of each folder, by its path in the checkout.
	packages map[string][]*ast.File
}

var parseOnce = sync.OnceValues(func() (*tree, error) {
	t := &tree{positions: token.NewFileSet(), packages: map[string][]*ast.File{}}
	return t, fs.WalkDir(checkout, ".", t.add)
})

func parse(t *testing.T) *tree {
	t.Helper()
	parsed, err := parseOnce()
	if err != nil || len(parsed.packages) == 0 {
		t.Fatalf("read the checkout: %v", err)
	}
	return parsed
}

func (t *tree) add(name string, entry fs.DirEntry, err error) error {
	switch {
	case err != nil:
		return err
	case entry.IsDir() && name != "." && !isSourceFolder(name):
		return fs.SkipDir
	case entry.IsDir() || path.Ext(name) != ".go":
		return nil
	}
	source, err := fs.ReadFile(checkout, name)
	if err != nil {
		return err
	}
	file, err := parser.ParseFile(t.positions, name, source, parser.ParseComments|parser.SkipObjectResolution)
	t.packages[path.Dir(name)] = append(t.packages[path.Dir(name)], file)
	return err
}

// isSourceFolder leaves out what is hidden, what is built, tests' data, and other modules.
func isSourceFolder(folder string) bool {
	name := path.Base(folder)
	_, err := fs.Stat(checkout, folder+"/go.mod")
	return !strings.HasPrefix(name, ".") && folder != "bin" && name != "testdata" && err != nil
}

func (t *tree) paths() []string { return slices.Sorted(maps.Keys(t.packages)) }

// children returns the folders directly in each folder that have Go files in or below them. The root is ".".
func (t *tree) children() map[string][]string {
	children := map[string][]string{}
	for _, folder := range t.paths() {
		for ; folder != "."; folder = path.Dir(folder) {
			if parent := path.Dir(folder); !slices.Contains(children[parent], folder) {
				children[parent] = append(children[parent], folder)
			}
		}
	}
	return children
}

func (t *tree) isTest(file *ast.File) bool {
	return strings.HasSuffix(t.positions.File(file.Pos()).Name(), "_test.go")
}

// within reports whether folder is one of the roots, or lies below one.
func within(folder string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return strings.HasPrefix(folder+"/", root+"/") })
}

// servesTests reports whether a package is for tests only. Outside test/, its name says so, as net/http/httptest's does.
func servesTests(folder string) bool {
	return within(folder, "test", "cmd/weft-lab") || strings.HasSuffix(folder, "test")
}
