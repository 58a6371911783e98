package kube

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
)

// syncPoll is how often a wait looks at a cache. Start-up waits for several in turn.
const syncPoll = 20 * time.Millisecond

// Cache is one user's view of an informer. The objects that it returns must not be modified.
// Two reads of one version may return different pointers, so compare resource versions.
type Cache[P Object] struct {
	informer *informer
	// user is the context with which the view was asked for. Its handlers end with it.
	user context.Context
	// startedInformer is true if the informer's first listing began after the view was asked for.
	startedInformer bool
	// keep is nil for a view of every object.
	keep func(P) bool
}

// Where returns a view of only the objects that keep accepts, as a selector would give from the
// API server: to its handlers, an object that ceases to match is deleted.
func (c *Cache[P]) Where(keep func(P) bool) *Cache[P] {
	narrowed := *c
	narrowed.keep = func(object P) bool { return c.shows(object) && keep(object) }
	return &narrowed
}

func (c *Cache[P]) shows(object P) bool { return c.keep == nil || c.keep(object) }

// visible returns the object that an item of the store stands for, or nil and false if the view has none.
func (c *Cache[P]) visible(item any) (none P, _ bool) {
	object, ok := fromStored[P](item)
	if !ok || !c.shows(object) {
		return none, false
	}
	return object, true
}

// HasSynced reports whether the first listing has arrived.
func (c *Cache[P]) HasSynced() bool { return c.informer.HasSynced() }

// Get returns an object by name. The namespace is empty for cluster-scoped kinds.
func (c *Cache[P]) Get(namespace, name string) (P, bool) {
	item, _, _ := c.informer.GetStore().GetByKey(cache.NewObjectName(namespace, name).String())
	return c.visible(item)
}

// List returns every object, ordered by namespace and name.
func (c *Cache[P]) List() []P { return c.sorted(c.informer.GetStore().List()) }

// InNamespace returns one namespace's objects, ordered by name.
func (c *Cache[P]) InNamespace(namespace string) []P {
	return c.byIndex(cache.NamespaceIndex, namespace)
}

// Index files each object under the keys that keysOf gives it. It returns the look-up, whose cost
// does not grow with the cache. An index lasts as long as the informer, and a later user who asks
// for the same name gets the same index, so keysOf must depend on nothing but the object.
func (c *Cache[P]) Index(name string, keysOf func(P) []string) func(key string) []P {
	// AddIndexers fails only if the index exists or the informer has stopped.
	_ = c.informer.AddIndexers(cache.Indexers{name: func(item any) ([]string, error) {
		object, _ := fromStored[P](item)
		return keysOf(object), nil
	}})
	return func(key string) []P { return c.byIndex(name, key) }
}

func (c *Cache[P]) byIndex(name, key string) []P {
	items, _ := c.informer.GetIndexer().ByIndex(name, key) // It fails only on an unknown index.
	return c.sorted(items)
}

func (c *Cache[P]) sorted(items []any) []P {
	objects := make([]P, 0, len(items))
	for _, item := range items {
		if object, ok := c.visible(item); ok {
			objects = append(objects, object)
		}
	}
	slices.SortFunc(objects, CompareNames)
	return objects
}

// OnChange calls f after each change, starting with the objects already there, until the user's
// context ends. before is nil for a creation, and after for a deletion. Calls come from one
// goroutine, and may trail the cache's content. The result has synced once f has returned for
// each of the initial objects.
func (c *Cache[P]) OnChange(f func(before, after P)) Syncer {
	return c.onItems(func(oldItem, newItem any) {
		before, existed := c.visible(oldItem)
		after, exists := c.visible(newItem)
		if existed || exists {
			f(before, after)
		}
	})
}

// onItems is OnChange for the informer's own items, whether the view shows them or not.
func (c *Cache[P]) onItems(f func(before, after any)) Syncer {
	changed := func(before, after any) {
		if tombstone, ok := before.(cache.DeletedFinalStateUnknown); ok {
			before = tombstone.Obj
		}
		if c.user.Err() == nil {
			f(before, after)
		}
	}
	handler, err := c.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(item any) { changed(nil, item) },
		UpdateFunc: changed,
		DeleteFunc: func(item any) { changed(item, nil) },
	})
	if err != nil {
		return neverSynced{} // The informer has stopped, so the user's context has ended.
	}
	context.AfterFunc(c.user, func() {
		_ = c.informer.RemoveEventHandler(handler) // It fails only on another informer's handler.
	})
	return handler
}

// Notify calls wake after each change.
func (c *Cache[P]) Notify(wake func()) { c.OnChange(func(P, P) { wake() }) }

// Syncer is a Cache, or a handler of one.
type Syncer interface{ HasSynced() bool }

// Syncers has synced once all its members have.
type Syncers []Syncer

// HasSynced implements Syncer.
func (all Syncers) HasSynced() bool {
	return !slices.ContainsFunc(all, func(s Syncer) bool { return !s.HasSynced() })
}

type neverSynced struct{}

func (neverSynced) HasSynced() bool { return false }

// WaitForSync returns once every cache or handler has had its first listing, or with ctx's error.
func WaitForSync(ctx context.Context, caches ...Syncer) error {
	return poll(ctx, Syncers(caches).HasSynced)
}

func poll(ctx context.Context, done func() bool) error {
	return wait.PollUntilContextCancel(ctx, syncPoll, true, func(context.Context) (bool, error) { return done(), nil })
}
