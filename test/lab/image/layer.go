package image

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Layer is an uncompressed tar file on disk.
type Layer struct {
	Digest string
	path   string
	size   int64
}

// Tree makes a layer of the file system under root. It is kept beside root,
// and packed again only when root has been replaced.
func Tree(root string) (Layer, error) {
	path := root + ".tar"
	rootInfo, err := os.Stat(root)
	if err != nil {
		return Layer{}, err
	}
	if cached, err := os.Stat(path); err == nil && cached.ModTime().After(rootInfo.ModTime()) {
		return openLayer(path)
	}
	return writeLayer(path, func(w *tar.Writer) error {
		return filepath.WalkDir(root, func(source string, entry fs.DirEntry, err error) error {
			if err != nil || source == root {
				return err
			}
			info, err := entry.Info()
			if err != nil {
				return err
			}
			return addEntry(w, strings.TrimPrefix(source, root+"/"), source, info)
		})
	})
}

// Files writes a layer to path. The keys are paths in the image, and the values files on this machine.
func Files(path string, files map[string]string) (Layer, error) {
	return writeLayer(path, func(w *tar.Writer) error {
		for _, name := range slices.Sorted(maps.Keys(files)) {
			info, err := os.Stat(files[name])
			if err != nil {
				return err
			}
			if err := addEntry(w, strings.TrimPrefix(name, "/"), files[name], info); err != nil {
				return err
			}
		}
		return nil
	})
}

// addEntry leaves out owners, times and the builder's umask.
func addEntry(w *tar.Writer, name, source string, info fs.FileInfo) (err error) {
	header := &tar.Header{Name: name, Mode: 0o644}
	switch mode := info.Mode(); {
	case mode&fs.ModeSticky != 0:
		header.Mode = 0o1777
	case mode&0o100 != 0:
		header.Mode = 0o755
	}
	switch {
	case info.IsDir():
		header.Typeflag = tar.TypeDir
		return w.WriteHeader(header)
	case info.Mode()&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(source)
		if err != nil {
			return err
		}
		return w.WriteHeader(header)
	}
	f, err := os.Open(source)
	if err != nil {
		return err
	}
	defer f.Close()
	header.Size = info.Size()
	if err := w.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.Copy(w, f)
	return err
}

func writeLayer(path string, fill func(*tar.Writer) error) (Layer, error) {
	err := replaceFile(path, func(w io.Writer) error {
		tw := tar.NewWriter(w)
		return errors.Join(fill(tw), tw.Close())
	})
	if err != nil {
		return Layer{}, fmt.Errorf("write layer %s: %w", path, err)
	}
	return openLayer(path)
}

func openLayer(path string) (Layer, error) {
	f, err := os.Open(path)
	if err != nil {
		return Layer{}, err
	}
	defer f.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, f)
	return Layer{Digest: fmt.Sprintf("sha256:%x", hash.Sum(nil)), path: path, size: size}, err
}

// replaceFile never leaves a half-written file at path.
func replaceFile(path string, fill func(io.Writer) error) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".image-*")
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(f, 1<<20)
	if err := errors.Join(fill(w), w.Flush(), f.Chmod(0o644), f.Close()); err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return os.Rename(f.Name(), path)
}
