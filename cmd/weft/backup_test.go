package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestABackupReplacesTheLastOnlyWhenWholeAndIsPrivate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "backup")
	if err := os.WriteFile(path, []byte("last"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, attempt := range []struct {
		err  error
		want string
	}{{io.ErrShortWrite, "last"}, {nil, "next"}} {
		err := replacePrivately(path, func(w io.Writer) error {
			_, err := io.WriteString(w, "next")
			return errors.Join(err, attempt.err)
		})
		text, _ := os.ReadFile(path)
		files, _ := os.ReadDir(filepath.Dir(path))
		if !errors.Is(err, attempt.err) || string(text) != attempt.want || len(files) != 1 {
			t.Errorf("got %v, the text %q and %d files", err, text, len(files))
		}
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v: %v", info, err)
	}
}
