package gatewayapi

// dependency is one piece of input or one remembered result. Results record what
// they read, so a change discards exactly the results that depended on it.
type dependency struct {
	readers map[*dependency]struct{}
	inputs  []*dependency
	// pinned keeps a dependency that nothing reads.
	pinned    bool
	discarded bool
	// forget removes the dependency from whatever holds it.
	forget func()
}

func (d *dependency) read(input *dependency) {
	if _, ok := input.readers[d]; ok {
		return
	}
	if input.readers == nil {
		input.readers = make(map[*dependency]struct{}, 1)
	}
	input.readers[d] = struct{}{}
	d.inputs = append(d.inputs, input)
}

// discard drops d, every result built on it, and the inputs that only it read.
func (d *dependency) discard() {
	if d.discarded {
		return
	}
	d.discarded = true
	d.forget()
	for reader := range d.readers {
		reader.discard()
	}
	for _, input := range d.inputs {
		delete(input.readers, d)
		if len(input.readers) == 0 && !input.pinned {
			input.discard()
		}
	}
}

// resultCache remembers results by key until one of their inputs changes.
// It is not internal/memo, which reruns a rule after each change to its inputs: here a change
// only discards a result, and the result is computed again when something asks for it.
type resultCache[K comparable, V any] struct {
	entries map[K]*cachedResult[V]
	// pinned keeps results that nothing reads, for those worth keeping between builds.
	pinned bool
}

type cachedResult[V any] struct {
	dependency
	value V
}

// get returns the result for key, computing it if need be, and makes v depend on it.
func (c *resultCache[K, V]) get(v view, key K, compute func(view, K) V) V {
	entry := c.entries[key]
	if entry == nil {
		entry = &cachedResult[V]{dependency: dependency{pinned: c.pinned, forget: func() { delete(c.entries, key) }}}
		entry.value = compute(view{v.Translator, &entry.dependency}, key)
		if c.entries == nil {
			c.entries = make(map[K]*cachedResult[V])
		}
		c.entries[key] = entry
	}
	v.reader.read(&entry.dependency)
	return entry.value
}
