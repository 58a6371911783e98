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
	"slices"
	"strings"
	"sync/atomic"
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

	// Beyond manyObjects, a syntax tree is discarded once it is decoded, and a problem found in
	// translation is logged with its object's line rather than its field's.
	manyObjects = 1000
)

// Source is a set of paths and what was last taken from them.
type Source struct {
	files      snapshot
	translator *gatewayapi.Translator
	log        *slog.Logger

	loaded fingerprint
	logged map[problem.Problem]bool
	// stale is set while something in the files has been refused, and an earlier version is served in its place.
	stale atomic.Bool
}

// Open reads paths for the first time, and fails if any part of them cannot be read.
func Open(paths []string, translator *gatewayapi.Translator, log *slog.Logger) (*Source, *gatewayapi.Result, error) {
	s := &Source{files: snapshot{paths: paths}, translator: translator, log: log}
	s.loaded, _ = s.files.refresh(0)
	set, err := s.read()
	if err != nil {
		return nil, nil, err
	}
	return s, s.adopt(set), nil
}

// Stale reports whether the latest change to the files, or a part of it, has been refused.
func (s *Source) Stale() bool { return s.stale.Load() }

// Follow calls apply with the Result of each change, until ctx ends.
func (s *Source) Follow(ctx context.Context, apply func(*gatewayapi.Result)) {
	w := newWatcher(s.log)
	defer w.close()
	var pending change
	for ctx.Err() == nil {
		w.add(s.files.folders)
		seen, unsettled := s.files.refresh(settleTime)
		pause := pollInterval
		if seen == s.loaded {
			pending = change{}
		} else {
			pending = s.examine(seen, pending)
			pause = time.Until(pending.due)
		}
		if pause <= 0 {
			s.load(pending, apply)
			pending, pause = change{}, settleTime
			// Parsing takes many times the memory that the result keeps.
			debug.FreeOSMemory()
		}
		if unsettled {
			pause = min(pause, settleTime)
		}
		w.wait(ctx, pause)
	}
}

// change is a state of the files that has been read, and is not yet believed.
type change struct {
	seen fingerprint
	set  *decodedSet
	err  error
	// doubt is the error or the objects that would go. It has to stay the same until due, whatever else changes.
	doubt string
	due   time.Time
}

func (s *Source) examine(seen fingerprint, earlier change) change {
	if seen == earlier.seen {
		return earlier
	}
	c := change{seen: seen, due: time.Now()}
	c.set, c.err = s.read()
	if c.err != nil {
		c.doubt = c.err.Error()
	} else {
		c.doubt = s.losses(c.set)
	}
	switch c.doubt {
	case "":
	case earlier.doubt:
		c.due = earlier.due
	default:
		c.due = c.due.Add(removalTime)
	}
	return c
}

func (s *Source) load(c change, apply func(*gatewayapi.Result)) {
	s.loaded = c.seen
	if c.err != nil {
		s.stale.Store(true)
		s.log.Error("keeping the last good configuration", "error", c.err)
		return
	}
	apply(s.adopt(c.set))
}

// decodedSet is what the files hold. Only the objects of kinds that the proxy reads are decoded.
type decodedSet struct {
	*manifest.Set
	decoded map[*manifest.Object]*gatewayapi.Object
}

func (s *Source) read() (*decodedSet, error) {
	set := &decodedSet{decoded: map[*manifest.Object]*gatewayapi.Object{}}
	set.Set = manifest.LoadThrough(s.files.paths, s.files.open, func(source *manifest.Object) {
		object := gatewayapi.FromManifest(source)
		if object != nil {
			set.decoded[source] = object
		}
		if len(set.decoded) > manyObjects && object != nil && len(object.Problems) == 0 {
			source.Discard()
		}
	})
	var errs []error
	for _, err := range set.Errors {
		errs = append(errs, err)
	}
	if len(errs) > 0 {
		return nil, fmt.Errorf("read the manifests: %w", errors.Join(errs...))
	}
	return set, nil
}

// losses names the objects that set lacks.
func (s *Source) losses(set *decodedSet) string {
	var lost []string
	kept := sources(set)
	for _, ref := range s.translator.Refs() {
		if kept[ref] == nil {
			lost = append(lost, ref.String())
		}
	}
	slices.Sort(lost)
	return strings.Join(lost, " ")
}

func sources(set *decodedSet) map[problem.Ref]*manifest.Object {
	byRef := make(map[problem.Ref]*manifest.Object, len(set.Objects))
	for _, source := range set.Objects {
		if set.decoded[source] != nil {
			byRef[source.Ref()] = source
		}
	}
	return byRef
}

func (s *Source) adopt(set *decodedSet) *gatewayapi.Result {
	byRef := sources(set)
	stale := false
	for _, source := range set.Objects {
		ref := source.Ref()
		if byRef[ref] != source {
			continue
		}
		object := set.decoded[source]
		refusal := object.Refusal()
		if old := s.translator.Get(ref); refusal != nil && old != nil && old.Refusal() == nil {
			s.log.Error("keeping the last good version",
				"at", source.Locate(refusal.Field).String(), "object", ref.String(), "error", refusal.Detail())
			object, stale = old, true
		}
		s.translator.Set(object)
	}
	for _, ref := range s.translator.Refs() {
		if byRef[ref] == nil {
			s.translator.Delete(ref)
		}
	}
	s.stale.Store(stale)
	result := s.translator.Translate()
	s.logNew(append(result.Problems(), gatewayapi.NearMisses(set.Set)...), byRef)
	s.log.Info("configuration loaded", "files", len(set.Files), "objects", len(byRef), "listeners", len(result.Table.Listeners))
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
