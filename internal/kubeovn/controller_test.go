package kubeovn

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// scene answers as an API server would, in the fake time of synctest.
type scene struct {
	// away is how long the server does not answer.
	away                       time.Duration
	noLease, released, renews  bool
	behind                     time.Duration
	podGone, tenants, podEnded bool
	replaced                   bool

	began time.Time
}

func (s scene) RoundTrip(r *http.Request) (*http.Response, error) {
	if time.Since(s.began) < s.away {
		return nil, errors.New("no route to the server")
	}
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	if strings.HasSuffix(r.URL.Path, "/leases") {
		err := json.NewEncoder(w).Encode(s.leases())
		return w.Result(), err
	}
	err := json.NewEncoder(w).Encode(s.pods(r.URL.Query().Has("labelSelector")))
	return w.Result(), err
}

func (s scene) leases() (list coordinationv1.LeaseList) {
	renewed, holder := s.began, "controller-1"
	if s.renews {
		renewed = time.Now().Truncate(6 * time.Second)
	}
	if s.released {
		holder = ""
	}
	if !s.noLease {
		list.Items = []coordinationv1.Lease{{
			ObjectMeta: metav1.ObjectMeta{Namespace: "network", Name: controller},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder, LeaseDurationSeconds: new(int32(30)), RenewTime: &metav1.MicroTime{Time: renewed.Add(-s.behind)}},
		}}
	}
	return list
}

func (s scene) pods(byLabel bool) (list corev1.PodList) {
	pod := corev1.Pod{Spec: corev1.PodSpec{HostNetwork: !s.tenants}, Status: corev1.PodStatus{Phase: corev1.PodRunning}}
	if s.podEnded {
		pod.Status.Phase = corev1.PodFailed
	}
	if !s.podGone || byLabel && s.replaced {
		list.Items = []corev1.Pod{pod}
	}
	return list
}

func TestOnlyARenewedLeaseIsRefused(t *testing.T) {
	for name, tc := range map[string]struct {
		scene
		refused bool
		after   time.Duration
	}{
		"no Kube-OVN":                  {scene: scene{noLease: true}},
		"running":                      {scene{renews: true}, true, 6 * time.Second},
		"running, with a slow clock":   {scene{renews: true, behind: 2 * time.Minute}, true, 6 * time.Second},
		"running, behind an outage":    {scene{renews: true, away: time.Minute}, true, 66 * time.Second},
		"absent, behind an outage":     {scene: scene{noLease: true, away: time.Hour}, after: time.Hour},
		"stopped in good order":        {scene: scene{released: true}},
		"killed":                       {scene: scene{podGone: true}},
		"killed and replaced":          {scene{podGone: true, replaced: true, renews: true}, true, 6 * time.Second},
		"evicted":                      {scene: scene{podEnded: true}},
		"on a node that has just died": {after: 30 * time.Second},
		"on a node that died long ago": {scene: scene{behind: time.Hour}},
		"dead, with a fast clock":      {scene: scene{behind: -time.Hour}, after: 30 * time.Second},
		"a tenant's pod":               {scene: scene{renews: true, tenants: true}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tc.began = time.Now()
				client, err := kubernetes.NewForConfig(&rest.Config{Host: "http://api.invalid", Transport: tc.scene, QPS: -1})
				if err != nil {
					t.Fatal(err)
				}
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Hour)
				defer cancel()
				err = RefuseController(ctx, client, slog.New(slog.DiscardHandler))
				if (err != nil) != tc.refused || err != nil && !strings.Contains(err.Error(), "network/controller-1") {
					t.Errorf("got %v", err)
				}
				if took := time.Since(tc.began); took != tc.after {
					t.Errorf("decided after %s, want %s", took, tc.after)
				}
			})
		})
	}
}
