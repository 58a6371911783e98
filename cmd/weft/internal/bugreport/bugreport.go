// Package bugreport writes one archive of a node's state.
//
// It keeps secrets out by what it reads: never a Secret, a ConfigMap, a pod's
// spec, an environment, a key file or a packet. What users write into the
// objects that it does read is masked by the redactor.
//
// It reads the agent's and the proxy's sockets, the kernel's network state and Open vSwitch, and changes none of them.
package bugreport

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/version"
)

// Config says where to collect from.
type Config struct {
	Agent, Proxy *agentapi.Client
	// Host gives the sources outside the agent; see HostSources.
	Host []Source
	// Timeout bounds each source.
	Timeout time.Duration
}

// Source gives one file of the archive. One whose name ends in .json must give JSON.
type Source struct {
	File string
	Read func(context.Context) ([]byte, error)
}

// Index is the archive's first file.
type Index struct {
	Format  int       `json:"format"`
	Version string    `json:"version"`
	Created time.Time `json:"created"`
	Files   []string  `json:"files"`
	// Missing says, by file, why it is absent or incomplete.
	Missing map[string]string `json:"missing"`
}

const (
	indexFile     = "index.json"
	folder        = "weft-bugreport"
	sourcesAtOnce = 8
	maxFileSize   = 64 << 20
)

type collection struct {
	Config
	redactor

	mu      sync.Mutex
	files   map[string][]byte
	missing map[string]string
}

// Write collects what it can and writes a gzipped tar archive. A source that fails is only noted in the Index.
func Write(ctx context.Context, w io.Writer, config Config) (Index, error) {
	c := &collection{Config: config, files: map[string][]byte{}, missing: map[string]string{}}
	var reading errgroup.Group
	reading.SetLimit(sourcesAtOnce)
	reading.Go(func() error { c.readObjects(ctx); return nil })
	for _, source := range slices.Concat(c.reports(), config.Host) {
		reading.Go(func() error { c.read(ctx, source); return nil })
	}
	if err := cmp.Or(reading.Wait(), ctx.Err()); err != nil {
		return Index{}, err
	}
	index := Index{
		Format:  1,
		Version: version.Version,
		Created: time.Now().UTC(),
		Files:   slices.Sorted(maps.Keys(c.files)),
		Missing: c.missing,
	}
	c.files[indexFile] = encode(index)
	return index, c.pack(w, index)
}

func (c *collection) read(ctx context.Context, source Source) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	data, err := source.Read(ctx)
	if len(data) > maxFileSize {
		data, err = nil, fmt.Errorf("it has over %d MiB", maxFileSize>>20)
	}
	c.keep(source.File, data, err)
}

func (c *collection) keep(file string, data []byte, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(data) > 0 || err == nil {
		c.files[file] = data
	}
	if err != nil {
		c.missing[file] = err.Error()
	}
}

func (c *collection) readObjects(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	lists, err := agentapi.Get[[]agentapi.Objects](ctx, c.Agent, agentapi.ObjectsPath)
	if err != nil {
		c.keep("objects", nil, err)
	}
	for _, list := range lists {
		file := "objects/" + path.Base(list.Resource) + ".json"
		var items []any
		for _, item := range list.Items {
			items = append(items, c.object(item))
		}
		if len(items) > 0 {
			c.keep(file, encode(map[string]any{"apiVersion": "v1", "kind": "List", "items": items}), nil)
		}
		if list.Error != "" {
			c.keep(file, nil, errors.New(list.Error))
		}
	}
}

// pack is the only way into the archive, so no file escapes the redactor.
func (c *collection) pack(w io.Writer, index Index) error {
	compressed := gzip.NewWriter(w)
	archive := tar.NewWriter(compressed)
	for _, name := range slices.Insert(slices.Clone(index.Files), 0, indexFile) {
		data := c.redact(name, c.files[name])
		header := &tar.Header{Name: path.Join(folder, name), Mode: 0o600, Size: int64(len(data)), ModTime: index.Created}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(data); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), compressed.Close())
}

func (c *collection) redact(name string, data []byte) []byte {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var decoded any
	if strings.HasSuffix(name, ".json") && decoder.Decode(&decoded) == nil {
		return encode(c.strings(decoded))
	}
	return []byte(c.text(string(data)))
}

func encode[T any](value T) []byte {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(value) // Plain data always encodes.
	return encoded.Bytes()
}
