package leader

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

type acceptAll struct{}

func (acceptAll) RoundTrip(*http.Request) (*http.Response, error) {
	return httptest.NewRecorder().Result(), nil
}

func TestFenceClosesBeforeAnotherCanLead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &lease{Interface: &resourcelock.LeaseLock{LockConfig: resourcelock.ResourceLockConfig{Identity: "me"}}}
		expect := func(when string, wantWrites bool) {
			t.Helper()
			for method, want := range map[string]bool{http.MethodGet: true, http.MethodPost: wantWrites, http.MethodDelete: wantWrites} {
				if _, err := (fence{l, acceptAll{}}).RoundTrip(httptest.NewRequest(method, "/", nil)); (err == nil) != want {
					t.Errorf("%s, %s gives %v", when, method, err)
				}
			}
		}
		renew := func(holder string, takes time.Duration, result error) {
			err := l.renew(t.Context(), resourcelock.LeaderElectionRecord{HolderIdentity: holder},
				func(context.Context, resourcelock.LeaderElectionRecord) error {
					time.Sleep(takes)
					return result
				})
			if !errors.Is(err, result) {
				t.Errorf("renew = %v, want %v", err, result)
			}
		}
		expect("before the election", false)
		renew("me", time.Second, nil)
		time.Sleep(writeWindow - time.Second - time.Nanosecond)
		expect("just inside the window", true)
		renew("me", time.Nanosecond, errors.New("unreachable"))
		expect("at the window's end", false)
		renew("me", 0, nil)
		expect("after a renewal", true)
		renew("", 0, nil)
		expect("after resigning", false)
	})
}
