package files

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/klauspost/compress/flate"

	"github.com/weftnet/weft/internal/manifest"
)

// fingerprint changes whenever what would be loaded does.
type fingerprint [sha256.Size]byte

// snapshot has each file as it last stood still. A file that is written all the time thus holds up no other.
type snapshot struct {
	paths []string
	files map[string]*file
	// folders are those in which a change would show.
	folders map[string]bool
}

type file struct {
	// stamp changes with the file, by whatever means. It has been as it is since changed.
	stamp   string
	changed time.Time
	// read is the stamp that data or err belongs to.
	read   string
	data   []byte // compressed, since it is needed only when the files change
	digest fingerprint
	err    error
}

// refresh reads the files that have not changed for settle, and reports whether any is yet to.
func (s *snapshot) refresh(settle time.Duration) (seen fingerprint, unsettled bool) {
	found := scanner{stamps: map[string]string{}, folders: map[string]bool{}, entered: map[string]bool{}}
	for _, path := range s.paths {
		found.folders[filepath.Dir(path)] = true
		found.visit(path, true)
	}
	known, sum := s.files, sha256.New()
	s.files, s.folders = make(map[string]*file, len(found.stamps)), found.folders
	for _, path := range slices.Sorted(maps.Keys(found.stamps)) {
		f := known[path]
		if f == nil {
			f = new(file)
		}
		s.files[path] = f
		f.update(path, found.stamps[path], settle)
		unsettled = unsettled || f.read != f.stamp
		if f.read != "" {
			fmt.Fprintln(sum, path, f.digest, f.err)
		}
	}
	return fingerprint(sum.Sum(nil)), unsettled
}

func (f *file) update(path, stamp string, settle time.Duration) {
	if stamp != f.stamp {
		f.stamp, f.changed = stamp, time.Now()
	}
	if f.read == stamp || time.Since(f.changed) < settle {
		return
	}
	data, err := readFile(path)
	if settle == 0 || stampOf(path) == stamp {
		f.read, f.data, f.digest, f.err = stamp, deflate(data), sha256.Sum256(data), err
	}
}

func deflate(data []byte) []byte {
	var packed bytes.Buffer
	w := flate.NewStatelessWriter(&packed)
	_, _ = w.Write(data) // A Buffer takes everything.
	_ = w.Close()
	return bytes.Clone(packed.Bytes())
}

func readFile(path string) ([]byte, error) {
	source, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	return io.ReadAll(io.LimitReader(source, manifest.MaxFileSize+1))
}

// open is how the manifests are loaded. A file that has yet to settle for the first time is empty.
func (s *snapshot) open(path string) (io.ReadCloser, error) {
	f := s.files[path]
	if f == nil || f.read == "" {
		return io.NopCloser(strings.NewReader("")), nil
	}
	return flate.NewReader(bytes.NewReader(f.data)), f.err
}

func stampOf(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return err.Error()
	}
	stat := info.Sys().(*syscall.Stat_t)
	return fmt.Sprint(stat.Dev, stat.Ino, stat.Size, stat.Mtim, stat.Ctim)
}

// scanner finds the files that manifest.Load would read, and the folders that it could not.
type scanner struct {
	stamps           map[string]string
	folders, entered map[string]bool
}

func (s *scanner) visit(path string, named bool) {
	target, _ := filepath.EvalSymlinks(path) // A failure shows in Stat.
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir():
		s.enter(path, target)
	case named:
		s.folders[filepath.Dir(target)], s.stamps[path] = true, stampOf(path)
	case !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
	case err != nil || info.Mode().IsRegular():
		s.folders[filepath.Dir(target)], s.stamps[path] = true, stampOf(path)
	}
}

func (s *scanner) enter(path, target string) {
	if s.entered[target] {
		return
	}
	s.entered[target], s.folders[target] = true, true
	entries, err := os.ReadDir(path)
	if err != nil {
		s.stamps[path] = stampOf(path)
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			s.visit(filepath.Join(path, entry.Name()), false)
		}
	}
}
