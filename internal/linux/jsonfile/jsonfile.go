// Package jsonfile stores the small files by which a node's processes tell one another, and their successors, what they hold.
package jsonfile

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
)

// Write replaces a file, which only its owner may read, so that a reader finds the old content or the new. It does not sync.
func Write[T any](path string, content T) error {
	text, err := json.Marshal(content)
	if err != nil {
		return err
	}
	draft := path + ".new"
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(draft, text, 0o600)); err != nil {
		return err
	}
	return os.Rename(draft, path)
}
