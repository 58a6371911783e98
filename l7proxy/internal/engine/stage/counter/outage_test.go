package counter

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter/redistest"
)

func TestOnlyTheFirstRequestWaitsForAStoreThatHangs(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	store := connect(t, RedisConfig{URL: "redis://" + server.Address, Timeout: 250 * time.Millisecond})
	server.Signal(syscall.SIGSTOP)
	for i := range 10 {
		_, err := store.Take(t.Context(), []Hit{hit("a", 5, Opened)})
		if err == nil || errors.Is(err, errCutOff) != (i > 0) {
			t.Fatalf("request %d got %v", i, err)
		}
	}
	server.Signal(syscall.SIGCONT)
	eventually(t, "the store to be found again without a request", func() bool { return !store.Failing() })
}
