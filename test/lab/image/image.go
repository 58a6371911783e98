// Package image writes container images as archives, with no daemon and no
// registry. An archive is both an OCI image layout and a `docker load` file,
// and the same input always gives the same bytes.
package image

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
)

const (
	indexType    = "application/vnd.oci.image.index.v1+json"
	manifestType = "application/vnd.oci.image.manifest.v1+json"
	configType   = "application/vnd.oci.image.config.v1+json"
	layerType    = "application/vnd.oci.image.layer.v1.tar"
)

// Image describes one image.
type Image struct {
	// Name is the full reference, such as weft.test/weft:dev.
	Name       string
	Layers     []Layer
	Entrypoint []string
	Cmd        []string
}

type descriptor struct {
	MediaType   string            `json:"mediaType"`
	Digest      string            `json:"digest"`
	Size        int64             `json:"size"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

func (d descriptor) path() string { return "blobs/" + strings.Replace(d.Digest, ":", "/", 1) }

type index struct {
	SchemaVersion int          `json:"schemaVersion"`
	MediaType     string       `json:"mediaType"`
	Manifests     []descriptor `json:"manifests"`
}

type manifest struct {
	SchemaVersion int          `json:"schemaVersion"`
	MediaType     string       `json:"mediaType"`
	Config        descriptor   `json:"config"`
	Layers        []descriptor `json:"layers"`
}

type config struct {
	Architecture string `json:"architecture"`
	OS           string `json:"os"`
	Config       struct {
		Env        []string
		Entrypoint []string `json:",omitempty"`
		Cmd        []string `json:",omitempty"`
	} `json:"config"`
	RootFS struct {
		Type    string   `json:"type"`
		DiffIDs []string `json:"diff_ids"`
	} `json:"rootfs"`
}

type dockerManifest struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// Write writes the images to one archive. A layer that they share is stored once.
func Write(path string, images ...Image) error {
	return replaceFile(path, func(w io.Writer) error {
		a := archive{tar: tar.NewWriter(w), written: map[string]bool{}}
		for _, img := range images {
			if err := a.addImage(img); err != nil {
				return fmt.Errorf("write image %s: %w", img.Name, err)
			}
		}
		return errors.Join(
			addJSON(&a, "index.json", index{SchemaVersion: 2, MediaType: indexType, Manifests: a.manifests}),
			addJSON(&a, "manifest.json", a.docker),
			addJSON(&a, "oci-layout", map[string]string{"imageLayoutVersion": "1.0.0"}),
			a.tar.Close(),
		)
	})
}

type archive struct {
	tar       *tar.Writer
	written   map[string]bool
	manifests []descriptor
	docker    []dockerManifest
}

func (a *archive) addImage(img Image) (err error) {
	cfg := config{Architecture: runtime.GOARCH, OS: "linux"}
	cfg.Config.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin"}
	cfg.Config.Entrypoint, cfg.Config.Cmd = img.Entrypoint, img.Cmd
	cfg.RootFS.Type = "layers"
	m := manifest{SchemaVersion: 2, MediaType: manifestType}
	docker := dockerManifest{RepoTags: []string{img.Name}}
	for _, layer := range img.Layers {
		d := descriptor{MediaType: layerType, Digest: layer.Digest, Size: layer.size}
		if err := a.addFile(d, layer.path); err != nil {
			return err
		}
		m.Layers = append(m.Layers, d)
		docker.Layers = append(docker.Layers, d.path())
		cfg.RootFS.DiffIDs = append(cfg.RootFS.DiffIDs, d.Digest)
	}
	m.Config, err = addBlob(a, configType, cfg)
	if err != nil {
		return err
	}
	docker.Config = m.Config.path()
	top, err := addBlob(a, manifestType, m)
	top.Annotations = map[string]string{"io.containerd.image.name": img.Name, "org.opencontainers.image.ref.name": img.Name}
	a.manifests, a.docker = append(a.manifests, top), append(a.docker, docker)
	return err
}

func (a *archive) addFile(d descriptor, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return a.add(d.path(), d.Size, f)
}

func (a *archive) add(name string, size int64, content io.Reader) error {
	if a.written[name] {
		return nil
	}
	a.written[name] = true
	if err := a.tar.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644}); err != nil {
		return err
	}
	_, err := io.Copy(a.tar, content)
	return err
}

func addJSON[T any](a *archive, name string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return a.add(name, int64(len(data)), bytes.NewReader(data))
}

func addBlob[T any](a *archive, mediaType string, value T) (descriptor, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return descriptor{}, err
	}
	d := descriptor{MediaType: mediaType, Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(data)), Size: int64(len(data))}
	return d, a.add(d.path(), d.Size, bytes.NewReader(data))
}
