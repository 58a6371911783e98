package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
)

const (
	acceptMetadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
	pageSize       = 1000
	pageTimeout    = time.Minute
	listRetry      = time.Second
)

// CatchUp returns once the cache is at least as new as the API server was at the call, or with
// ctx's error. A shared informer may lag, and a new leader that trusted it would give out an
// address that its predecessor has just given out. If this view started the informer, its first
// listing is consistent and is all that CatchUp waits for. Handlers may still trail the cache.
func (c *Cache[P]) CatchUp(ctx context.Context) error {
	if err := WaitForSync(ctx, c); err != nil || c.startedInformer {
		return err
	}
	var server snapshot
	err := wait.PollUntilContextCancel(ctx, listRetry, true, func(ctx context.Context) (bool, error) {
		var failure error
		server, failure = c.informer.snapshot(ctx)
		if failure != nil && ctx.Err() == nil {
			utilruntime.HandleErrorWithContext(ctx, failure, "Cannot tell whether a cache is up to date; retrying")
		}
		return failure == nil, nil
	})
	if err != nil {
		return err
	}
	return poll(ctx, func() bool { return server.reachedBy(c.informer.GetStore()) })
}

// CatchUp waits for several caches at once.
func CatchUp(ctx context.Context, caches ...interface{ CatchUp(context.Context) error }) error {
	var waits errgroup.Group
	for _, c := range caches {
		waits.Go(func() error { return c.CatchUp(ctx) })
	}
	return waits.Wait()
}

// snapshot holds the resource versions of a consistent list and of its objects.
type snapshot struct {
	version string
	objects map[cache.ObjectName]string
}

// reachedBy reports whether the store has passed the snapshot or equals it. The list's version counts
// writes to every resource, so the store of a quiet resource does not reach it until the next bookmark.
func (s snapshot) reachedBy(store cache.Store) bool {
	order, err := resourceversion.CompareResourceVersion(store.LastStoreSyncResourceVersion(), s.version)
	if err == nil && order >= 0 {
		return true
	}
	items := store.List()
	if len(items) != len(s.objects) {
		return false
	}
	for _, item := range items {
		object := metadataOf(item)
		if s.objects[cache.MetaObjectToName(object)] != object.GetResourceVersion() {
			return false
		}
	}
	return true
}

// metadataPage is what a snapshot needs of a list.
type metadataPage struct {
	Metadata metav1.ListMeta
	Items    []struct {
		Metadata struct{ Namespace, Name, ResourceVersion string }
	}
}

func (i *informer) snapshot(ctx context.Context) (snapshot, error) {
	s := snapshot{objects: map[cache.ObjectName]string{}}
	options := metav1.ListOptions{Limit: pageSize}
	i.filter.apply(&options)
	for {
		request := i.group.Get().Namespace(i.filter.Namespace).Resource(i.resource).VersionedParams(&options, metav1.ParameterCodec)
		body, err := request.SetHeader("Accept", acceptMetadata).Timeout(pageTimeout).DoRaw(ctx)
		var page metadataPage
		if err == nil {
			err = json.Unmarshal(body, &page)
		}
		if err != nil {
			return s, fmt.Errorf("list %s: %w", i.resource, err)
		}
		s.version = page.Metadata.ResourceVersion
		for _, item := range page.Items {
			s.objects[cache.NewObjectName(item.Metadata.Namespace, item.Metadata.Name)] = item.Metadata.ResourceVersion
		}
		options.Continue = page.Metadata.Continue
		if options.Continue == "" {
			return s, nil
		}
	}
}
