package state

// Peek returns the T under name if l holds it. It makes and holds nothing.
// Whoever fills l must have finished.
func Peek[T any](l *Lease, name string) (value T, found bool) {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	for _, e := range l.held {
		if e.name == name && e.kind == (kindOf[T]{}) {
			value, _ = e.value.(T) // its kind is T
			return value, true
		}
	}
	return value, false
}
