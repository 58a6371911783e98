package layout

import (
	"go/ast"
	"go/token"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

const (
	maxPackagesInAFolder = 12
	maxColumns           = 140
	tabColumns           = 4
)

func TestEveryPackageSaysWhatItIsFor(t *testing.T) {
	tree := parse(t)
	for _, folder := range tree.paths() {
		documented := slices.ContainsFunc(tree.packages[folder], func(file *ast.File) bool {
			doc := file.Doc.Text()
			return strings.HasPrefix(doc, "Package "+file.Name.Name+" ") || file.Name.Name == "main" && strings.HasPrefix(doc, "Command ")
		})
		if !documented {
			t.Errorf("%s has no doc comment; say what its job is, and what it may touch", folder)
		}
	}
}

func TestNoFolderIsCrowded(t *testing.T) {
	for folder, children := range parse(t).children() {
		if len(children) > maxPackagesInAFolder {
			t.Errorf("%s has %d packages directly in it, more than %d; group some", folder, len(children), maxPackagesInAFolder)
		}
	}
}

// Tests and generated files are exempt, and so are controller-gen's markers, which cannot be wrapped.
func TestNoLineIsTooLong(t *testing.T) {
	tree := parse(t)
	for _, folder := range tree.paths() {
		for _, file := range tree.packages[folder] {
			if tree.isTest(file) || ast.IsGenerated(file) {
				continue
			}
			name := tree.positions.File(file.Pos()).Name()
			source, err := fs.ReadFile(checkout, name)
			if err != nil {
				t.Fatal(err)
			}
			for i, line := range strings.Split(string(source), "\n") {
				columns := utf8.RuneCountInString(line) + (tabColumns-1)*strings.Count(line, "\t")
				isMarker := strings.HasPrefix(strings.TrimSpace(line), "// +")
				if columns > maxColumns && !isMarker {
					t.Errorf("%s:%d has %d columns, more than %d; wrap it", name, i+1, columns, maxColumns)
				}
			}
		}
	}
}

func TestIfAndSwitchHeadersOnlyDeclare(t *testing.T) {
	tree := parse(t)
	for _, folder := range tree.paths() {
		for _, file := range slices.DeleteFunc(slices.Clone(tree.packages[folder]), ast.IsGenerated) {
			for node := range ast.Preorder(file) {
				if statement := headerOf(node); statement != nil && !isDeclaration(statement) {
					t.Errorf("%v: the header changes state; put that on a line of its own", tree.positions.Position(statement.Pos()))
				}
			}
		}
	}
}

// headerOf returns the statement before the semicolon of an if or a switch, or nil.
func headerOf(node ast.Node) ast.Stmt {
	switch node := node.(type) {
	case *ast.IfStmt:
		return node.Init
	case *ast.SwitchStmt:
		return node.Init
	case *ast.TypeSwitchStmt:
		return node.Init
	}
	return nil
}

func isDeclaration(statement ast.Stmt) bool {
	assignment, ok := statement.(*ast.AssignStmt)
	return ok && assignment.Tok == token.DEFINE
}
