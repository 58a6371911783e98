package gatewayapi

// node is one piece of input or one remembered result. Results record what
// they read, so a change discards exactly the results that depended on it.
type node struct {
	readers map[*node]struct{}
	inputs  []*node
	// pinned keeps a node that nothing reads.
	pinned    bool
	discarded bool
	// forget removes the node from whatever holds it.
	forget func()
}

func (n *node) read(input *node) {
	if _, ok := input.readers[n]; ok {
		return
	}
	if input.readers == nil {
		input.readers = make(map[*node]struct{}, 1)
	}
	input.readers[n] = struct{}{}
	n.inputs = append(n.inputs, input)
}

// discard drops n, every result built on it, and the inputs that only it read.
func (n *node) discard() {
	if n.discarded {
		return
	}
	n.discarded = true
	n.forget()
	for reader := range n.readers {
		reader.discard()
	}
	for _, input := range n.inputs {
		delete(input.readers, n)
		if len(input.readers) == 0 && !input.pinned {
			input.discard()
		}
	}
}

// memo remembers results by key until one of their inputs changes.
type memo[K comparable, V any] struct {
	entries map[K]*memoEntry[V]
	// pinned keeps results that nothing reads, for those worth keeping between builds.
	pinned bool
}

type memoEntry[V any] struct {
	node
	value V
}

// get returns the result for key, computing it if need be, and makes v depend on it.
func (m *memo[K, V]) get(v view, key K, compute func(view, K) V) V {
	entry := m.entries[key]
	if entry == nil {
		entry = &memoEntry[V]{node: node{pinned: m.pinned, forget: func() { delete(m.entries, key) }}}
		entry.value = compute(view{v.Translator, &entry.node}, key)
		if m.entries == nil {
			m.entries = make(map[K]*memoEntry[V])
		}
		m.entries[key] = entry
	}
	v.reader.read(&entry.node)
	return entry.value
}
