package memo

// Index files entries in groups, so that a Reader can follow one group, or some of its entries.
type Index[G, K comparable, V any] struct {
	same   func(a, b V) bool
	groups map[G]*group[K, V]
	// Groups holds the groups that have entries. It changes only when one comes or goes.
	Groups *Table[G, struct{}]
}

type group[K comparable, V any] struct {
	members    map[K]member[V]
	selections map[*selection[V]]struct{}
}

type member[V any] struct {
	value V
	owner owner
}

// selection is one Reader's interest in a group.
type selection[V any] struct {
	subscribers
	matches func(V) bool
}

// NewIndex takes same as NewTable does.
func NewIndex[G, K comparable, V any](same func(a, b V) bool) *Index[G, K, V] {
	return &Index[G, K, V]{same: same, groups: map[G]*group[K, V]{}, Groups: NewTable[G](Identical[struct{}])}
}

func (x *Index[G, K, V]) open(name G) *group[K, V] {
	g := x.groups[name]
	if g == nil {
		g = &group[K, V]{members: map[K]member[V]{}, selections: map[*selection[V]]struct{}{}}
		x.groups[name] = g
	}
	return g
}

func (x *Index[G, K, V]) closeIfUnused(name G) {
	if g := x.groups[name]; len(g.members)+len(g.selections) == 0 {
		delete(x.groups, name)
	}
}

// Group returns a group's values in no order, and has r run again when any of them comes, changes or goes.
func (x *Index[G, K, V]) Group(r *Reader, name G) []V {
	return x.Select(r, name, func(V) bool { return true })
}

// Select is Group for the values that match. A change to another value costs r one call of matches.
func (x *Index[G, K, V]) Select(r *Reader, name G, matches func(V) bool) (values []V) {
	g := x.open(name)
	s := &selection[V]{matches: matches}
	s.deserted = func() {
		delete(g.selections, s)
		x.closeIfUnused(name)
	}
	g.selections[s] = struct{}{}
	s.add(r)
	for _, m := range g.members {
		if matches(m.value) {
			values = append(values, m.value)
		}
	}
	return values
}

// Put files a value for as long as r's runs go on putting it.
func (x *Index[G, K, V]) Put(r *Reader, name G, key K, value V) {
	g := x.open(name)
	before, had := g.members[key]
	g.members[key] = member[V]{value, r.owner()}
	r.outputs = append(r.outputs, indexOutput[G, K, V]{x, name, key})
	if had && x.same(before.value, value) {
		return
	}
	if had {
		g.changed(before.value)
	}
	g.changed(value)
	x.Groups.Set(name, struct{}{})
}

func (g *group[K, V]) changed(value V) {
	for s := range g.selections {
		if !s.first.reader.queued && s.matches(value) {
			s.notify()
		}
	}
}

type indexOutput[G, K comparable, V any] struct {
	index *Index[G, K, V]
	group G
	key   K
}

func (o indexOutput[G, K, V]) retract(r *Reader) {
	g := o.index.groups[o.group]
	if g == nil || !g.members[o.key].owner.lapsed(r) {
		return
	}
	g.changed(g.members[o.key].value)
	delete(g.members, o.key)
	if len(g.members) == 0 {
		o.index.Groups.Delete(o.group)
	}
	o.index.closeIfUnused(o.group)
}
