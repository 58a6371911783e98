package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// Filter narrows a watch on the API server. The zero value selects everything.
type Filter struct {
	Namespace string
	Labels    string
	Fields    string
}

func (f Filter) apply(options *metav1.ListOptions) {
	options.LabelSelector, options.FieldSelector = f.Labels, f.Fields
}

// informer is client-go's, with what it lists.
type informer struct {
	cache.SharedIndexInformer
	group    rest.Interface
	resource string
	filter   Filter
}

// Watch mirrors a resource that has one user in the process until ctx ends, and returns at once:
//
//	sets := kube.Watch[appsv1.StatefulSet](ctx, c.AppsV1().RESTClient(), "statefulsets", kube.Filter{})
//
// Each trim function may drop what no reader needs from an object before it is stored.
// A resource with several users comes from Informers.
func Watch[T any, P interface {
	*T
	Object
}](ctx context.Context, group rest.Interface, resource string, filter Filter, trim ...func(P)) *Cache[P] {
	return &Cache[P]{informer: startInformer[T](ctx, group, resource, filter, false, trim), user: ctx, startedInformer: true}
}

func startInformer[T any, P interface {
	*T
	Object
}](ctx context.Context, group rest.Interface, resource string, filter Filter, pack bool, trim []func(P)) *informer {
	source := cache.NewFilteredListWatchFromClient(group, resource, filter.Namespace, func(o *metav1.ListOptions) {
		filter.apply(o)
		// "0" lets a lagging server answer, and readers delete what they do not see.
		if o.ResourceVersion == "0" && !o.Watch {
			o.ResourceVersion = ""
		}
	})
	indexers := cache.Indexers{cache.NamespaceIndex: func(item any) ([]string, error) {
		if namespace := metadataOf(item).GetNamespace(); namespace != metav1.NamespaceNone {
			return []string{namespace}, nil
		}
		return nil, nil
	}}
	shared := cache.NewSharedIndexInformer(source, P(new(T)), 0, indexers)
	// SetTransform fails only on an informer that has started.
	_ = shared.SetTransform(func(item any) (any, error) {
		object, ok := item.(P)
		if !ok {
			return item, nil // It is packed already.
		}
		object.SetManagedFields(nil)
		for _, f := range trim {
			f(object)
		}
		if pack {
			return toStored(object), nil
		}
		return object, nil
	})
	go shared.RunWithContext(ctx)
	return &informer{SharedIndexInformer: shared, group: group, resource: resource, filter: filter}
}
