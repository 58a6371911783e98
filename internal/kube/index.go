package kube

import "k8s.io/client-go/tools/cache"

// Index files each object under the keys that keysOf gives it. It returns the
// look-up, whose cost does not grow with the cache. name must be new to the cache.
func (c *Cache[P]) Index(name string, keysOf func(P) []string) func(key string) []P {
	// AddIndexers otherwise fails only once the watch has stopped.
	_ = c.informer.AddIndexers(cache.Indexers{name: func(item any) ([]string, error) { return keysOf(item.(P)), nil }})
	return func(key string) []P {
		items, _ := c.informer.GetIndexer().ByIndex(name, key)
		return sorted[P](items)
	}
}
