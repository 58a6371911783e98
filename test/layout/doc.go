// Package layout tests the shape of the source tree: doc comments, the size of folders, the direction
// of imports, the length of lines, the headers of if and switch statements, and the map in docs/architecture.md.
// It only reads the checkout's files.
package layout
