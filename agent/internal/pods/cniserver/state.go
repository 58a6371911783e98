package cniserver

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	stateName    = "cni.json"
	stateVersion = 1
	draftSuffix  = ".weft-draft"
)

// installState lists what Weft has put among the runtime's files. An entry is stored before its
// file is written, so that a crash leaves nothing unlisted.
type installState struct {
	Version int     `json:"version"`
	Files   []entry `json:"files"`
	// Folders are those for plugins that Weft had to make, parents first.
	Folders []string `json:"folders,omitempty"`

	path string
}

type entry struct {
	Path string `json:"path"`
	// SHA256 is given for a plugin whose name others use too. Once they replace it, it is theirs.
	SHA256 string `json:"sha256,omitempty"`
}

func digest(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

// present reports whether the file is there, and is still Weft's.
func (e entry) present() bool {
	if e.SHA256 == "" {
		return exists(e.Path)
	}
	content, err := os.ReadFile(e.Path)
	return err == nil && digest(content) == e.SHA256
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func openState(stateDir string) (*installState, error) {
	s := &installState{Version: stateVersion, path: filepath.Join(stateDir, stateName)}
	text, err := os.ReadFile(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	if err == nil {
		err = json.Unmarshal(text, s)
	}
	if err == nil && s.Version != stateVersion {
		err = fmt.Errorf("its version is %d, and this program knows %d", s.Version, stateVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w; if you delete it, uninstalling will leave loopback and portmap behind", s.path, err)
	}
	return s, nil
}

func (s *installState) store() error {
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(s.path), 0o755); err != nil {
		return err
	}
	return writeFile(s.path, text, 0o600, os.Rename)
}

func (s *installState) owns(path string) bool {
	return slices.ContainsFunc(s.Files, func(e entry) bool { return e.Path == path && e.present() })
}

// put lists a file and then writes it.
func (s *installState) put(e entry, content []byte, mode fs.FileMode, publish func(draft, path string) error) error {
	if !slices.Contains(s.Files, e) {
		s.Files = append(s.Files, e)
		if err := s.store(); err != nil {
			return err
		}
	}
	return writeFile(e.Path, content, mode, publish)
}

// makeFolder lists the folders that are missing on the way to dir, and then makes them.
func (s *installState) makeFolder(dir string) error {
	if exists(dir) {
		return nil
	}
	if err := s.makeFolder(filepath.Dir(dir)); err != nil {
		return err
	}
	if !slices.Contains(s.Folders, dir) {
		s.Folders = append(s.Folders, dir)
		if err := s.store(); err != nil {
			return err
		}
	}
	return os.Mkdir(dir, 0o755)
}

// keepOnly removes Weft's other files, which lie where the runtime looked before.
func (s *installState) keepOnly(wanted []entry) error {
	for _, e := range s.Files {
		kept := slices.ContainsFunc(wanted, func(w entry) bool { return sameFile(w.Path, e.Path) })
		if !kept && e.present() {
			if err := os.Remove(e.Path); err != nil {
				return err
			}
		}
	}
	s.Files = wanted
	return s.store()
}

// Installed lists what Weft has put among the runtime's files, in an order in which it can be removed.
// It must be called among the node's mounts.
func Installed(stateDir string) (files, folders []string, err error) {
	s, err := openState(stateDir)
	if err != nil {
		return nil, nil, err
	}
	// These names are Weft's alone, so they need no install state.
	standard := []entry{{Path: filepath.Join(standardConfDir, configName)}, {Path: filepath.Join(standardBinDir, PluginName)}}
	for _, e := range slices.Concat(s.Files, standard) {
		for _, file := range []entry{e, {Path: e.Path + draftSuffix}} {
			listed := slices.ContainsFunc(files, func(path string) bool { return sameFile(path, file.Path) })
			if !listed && file.present() {
				files = append(files, file.Path)
			}
		}
	}
	// The configuration goes first, so that no new pod is sent here.
	if at := slices.IndexFunc(files, func(path string) bool { return filepath.Base(path) == configName }); at > 0 {
		files[0], files[at] = files[at], files[0]
	}
	for _, dir := range slices.Backward(s.Folders) {
		entries, err := os.ReadDir(dir)
		shared := slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
			return !slices.Contains(slices.Concat(files, folders), filepath.Join(dir, e.Name()))
		})
		if err == nil && !shared {
			folders = append(folders, dir)
		}
	}
	return files, folders, nil
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return a == b || firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// writable reports whether dir can be written to, or made.
func writable(dir string) bool {
	if parent := filepath.Dir(dir); !exists(dir) && parent != dir {
		return writable(parent)
	}
	return unix.Access(dir, unix.W_OK) == nil
}

// writeFile publishes a complete file, so that a reader sees the old content or the new.
// os.Rename replaces what is there, and os.Link refuses to.
func writeFile(path string, content []byte, mode fs.FileMode, publish func(draft, path string) error) error {
	if info, err := os.Stat(path); err == nil && info.Mode()&0o100 == mode&0o100 {
		if have, err := os.ReadFile(path); err == nil && slices.Equal(have, content) {
			return nil
		}
	}
	// The node lock admits one writer, so a fixed name is safe. A draft that a crash left may be linked to path.
	name := path + draftSuffix
	_ = os.Remove(name) // If one stays, opening fails.
	draft, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(name) }() // Publishing may have renamed it.
	_, err = draft.Write(content)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return publish(name, path)
}
