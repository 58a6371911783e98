package podport

import (
	"context"
	"sync"
)

// keyedMutex is a mutex for each name. The zero value is ready to use.
type keyedMutex struct {
	mu   sync.Mutex
	held map[string]chan struct{} // closed on unlock
}

func (k *keyedMutex) lock(ctx context.Context, key string) (unlock func(), err error) {
	for {
		unlock, freed := k.tryLock(key)
		if unlock != nil {
			return unlock, nil
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// tryLock returns either the function that unlocks key, or a channel that its holder will close.
func (k *keyedMutex) tryLock(key string) (unlock func(), freed <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if freed, held := k.held[key]; held {
		return nil, freed
	}
	if k.held == nil {
		k.held = map[string]chan struct{}{}
	}
	k.held[key] = make(chan struct{})
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		close(k.held[key])
		delete(k.held, key)
	}, nil
}
