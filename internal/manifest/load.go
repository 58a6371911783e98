package manifest

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// Load reads files, folders and Stdin, in the order given. In a folder and
// those below it, it reads the .yaml, .yml and .json files in the order of
// their names, and leaves out whatever is hidden.
func Load(paths []string, stdin io.Reader) *Set {
	return load(paths, stdin, func(path string) (io.ReadCloser, error) { return os.Open(path) }, nil)
}

// LoadThrough is Load with no standard input, and with each file's content from open.
// It calls each as soon as an object is parsed, so that a large input need never be held whole.
// That includes objects that a later one replaces.
func LoadThrough(paths []string, open func(path string) (io.ReadCloser, error), each func(*Object)) *Set {
	return load(paths, nil, open, each)
}

func load(paths []string, stdin io.Reader, open func(string) (io.ReadCloser, error), each func(*Object)) *Set {
	l := loader{set: &Set{}, seen: make(map[string]bool), open: open, each: each}
	for _, path := range paths {
		if path == Stdin && stdin != nil {
			l.read("<stdin>", stdin, false)
		} else {
			l.visit(path, false)
		}
	}
	l.set.dropReplaced()
	return l.set
}

type loader struct {
	set  *Set
	open func(string) (io.ReadCloser, error)
	each func(*Object)
	seen map[string]bool // real paths, so that links neither loop nor repeat a file
}

func (l *loader) visit(path string, inFolder bool) {
	wanted := !inFolder || slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path)))
	info, err := os.Stat(path)
	switch {
	case err != nil:
		if wanted {
			l.fail(path, err)
		}
	case info.IsDir():
		if l.firstVisit(path) {
			l.readFolder(path)
		}
	// A pipe that was named is read; one that lies in a folder might never end.
	case wanted && (!inFolder || info.Mode().IsRegular()):
		if l.firstVisit(path) || !inFolder {
			l.readFile(path, inFolder)
		}
	}
}

func (l *loader) firstVisit(path string) bool {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	first := !l.seen[path]
	l.seen[path] = true
	return first
}

func (l *loader) readFolder(path string) {
	entries, err := os.ReadDir(path)
	if err != nil {
		l.fail(path, err)
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			l.visit(filepath.Join(path, entry.Name()), true)
		}
	}
}

func (l *loader) readFile(path string, inFolder bool) {
	file, err := l.open(path)
	if err != nil {
		l.fail(path, err)
		return
	}
	defer file.Close()
	l.read(path, file, inFolder)
}

func (l *loader) read(name string, r io.Reader, inFolder bool) {
	data, err := io.ReadAll(io.LimitReader(r, MaxFileSize+1))
	if err != nil {
		l.fail(name, err)
		return
	}
	l.set.add(name, data, inFolder, l.each)
}

func (l *loader) fail(path string, err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	l.set.Errors = append(l.set.Errors, &Error{Position: Position{File: path}, Message: "cannot read it: " + err.Error()})
}
