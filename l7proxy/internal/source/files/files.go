// Package files feeds the standalone proxy from manifests, and follows their changes.
//
// It treats an edit as an API server would: an object that is not valid leaves
// its last valid version in force. Input that cannot be read at all changes nothing.
//
// It only reads files, and watches their folders.
package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// A file that is being saved is briefly short or absent, so a change has to
// last before it is believed, and one that takes objects away has to last longer.
const (
	settleTime  = 30 * time.Millisecond
	removalTime = time.Second

	loadingGCPercent = 20
	// Beyond manyObjects, syntax trees are discarded before translation, and a problem found
	// there is logged with its object's line rather than its field's.
	manyObjects = 1000
)

// Source is a set of paths and what was last taken from them.
type Source struct {
	paths      []string
	translator *gatewayapi.Translator
	log        *slog.Logger

	loaded  fingerprint
	objects map[problem.Ref]*gatewayapi.Object
	logged  map[problem.Problem]bool
}

// Open reads paths for the first time, and fails if any part of them cannot be read.
func Open(paths []string, translator *gatewayapi.Translator, log *slog.Logger) (*Source, *gatewayapi.Result, error) {
	s := &Source{paths: paths, translator: translator, log: log}
	s.loaded, _ = scan(paths)
	set, err := s.read()
	if err != nil {
		return nil, nil, err
	}
	return s, s.adopt(set), nil
}

// Follow calls apply with the Result of each change, until ctx ends.
func (s *Source) Follow(ctx context.Context, apply func(*gatewayapi.Result)) {
	w := newWatcher(s.paths, s.log)
	defer w.close()
	for {
		seen, ok := w.next(ctx, s.loaded)
		if !ok {
			return
		}
		set, err := s.read()
		quiet := time.Duration(0)
		if err != nil || s.loses(set) {
			quiet = removalTime
		}
		if !w.stays(ctx, seen, quiet) {
			continue
		}
		s.loaded = seen
		if err != nil {
			s.log.Error("keeping the last good configuration", "error", err)
			continue
		}
		apply(s.adopt(set))
		// Parsing takes many times the memory that the result keeps.
		debug.FreeOSMemory()
	}
}

func (s *Source) read() (*manifest.Set, error) {
	set := manifest.Load(s.paths, nil)
	var errs []error
	for _, err := range set.Errors {
		errs = append(errs, err)
	}
	if len(errs) > 0 {
		return nil, fmt.Errorf("read the manifests: %w", errors.Join(errs...))
	}
	return set, nil
}

func (s *Source) loses(set *manifest.Set) bool {
	kept := 0
	for ref := range sources(set) {
		if s.objects[ref] != nil {
			kept++
		}
	}
	return kept < len(s.objects)
}

func sources(set *manifest.Set) map[problem.Ref]*manifest.Object {
	byRef := make(map[problem.Ref]*manifest.Object, len(set.Objects))
	for _, source := range set.Objects {
		if _, ok := gatewayapi.FindKind(source.GVK.Group, source.GVK.Kind); ok {
			byRef[source.Ref()] = source
		}
	}
	return byRef
}

func (s *Source) adopt(set *manifest.Set) *gatewayapi.Result {
	byRef := sources(set)
	large := len(byRef) > manyObjects
	if large {
		// The objects made here live long. Allocated among garbage, they would keep its pages from being returned.
		defer debug.SetGCPercent(debug.SetGCPercent(loadingGCPercent))
	}
	objects := make(map[problem.Ref]*gatewayapi.Object, len(byRef))
	// In the files' order, each page of syntax trees empties before it is used again.
	for _, source := range set.Objects {
		ref := source.Ref()
		if byRef[ref] != source {
			continue
		}
		object := gatewayapi.FromManifest(source)
		refusal := object.Refusal()
		if old := s.objects[ref]; refusal != nil && old != nil && old.Refusal() == nil {
			s.log.Error("keeping the last good version",
				"at", source.Locate(refusal.Field).String(), "object", ref.String(), "error", refusal.Detail())
			object = old
		}
		objects[ref] = s.translator.Set(object)
		if large && len(object.Problems) == 0 {
			source.Discard()
		}
	}
	for ref := range s.objects {
		if objects[ref] == nil {
			s.translator.Delete(ref)
		}
	}
	s.objects = objects
	result := s.translator.Translate()
	s.logNew(append(result.Problems(), gatewayapi.NearMisses(set)...), byRef)
	s.log.Info("configuration loaded", "files", len(set.Files), "objects", len(objects), "listeners", len(result.Table.Listeners))
	if len(result.Table.Listeners) == 0 {
		s.log.Warn("nothing is served: the files hold no Gateway with a valid listener")
	}
	return result
}

// logNew logs each problem once for as long as it lasts.
func (s *Source) logNew(problems problem.List, byRef map[problem.Ref]*manifest.Object) {
	logged := make(map[problem.Problem]bool, len(problems))
	for _, p := range problems {
		logged[p] = true
		if s.logged[p] {
			continue
		}
		level := slog.LevelWarn
		if p.Class == problem.Invalid {
			level = slog.LevelError
		}
		var at string
		if source := byRef[p.Object]; source != nil {
			at = source.Locate(p.Field).String()
		}
		s.log.Log(context.Background(), level, p.Detail(), "at", cmp.Or(at, "-"), "object", p.Object.String())
	}
	s.logged = logged
}
