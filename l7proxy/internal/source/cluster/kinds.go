package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

const crdPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

// watchKinds follows every kind that is or becomes installed, and returns once those there now are listed.
func (s *Source) watchKinds(ctx context.Context) error {
	var unlisted []chan struct{}
	expect := func() (listed func()) {
		done := make(chan struct{})
		unlisted = append(unlisted, done)
		return sync.OnceFunc(func() { close(done) })
	}
	redefined := make(map[string]kube.Trigger)
	for _, kind := range append(slices.Clip(gatewayapi.Kinds), gatewayapi.AddressKind) {
		if kind.Builtin {
			for _, namespace := range s.namespacesOf(kind) {
				go s.watchResource(ctx, &resource{kind, kind.Versions[0]}, namespace, expect())
			}
			continue
		}
		trigger := kube.NewTrigger()
		redefined[crdName(kind)] = trigger
		go s.watchCustomKind(ctx, kind, trigger, expect())
	}
	go s.watchDefinitions(ctx, redefined)
	for _, done := range unlisted {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-done:
		}
	}
	return nil
}

func crdName(kind gatewayapi.Kind) string { return kind.Resource + "." + kind.Group }

// namespacesOf says where to watch a kind.
func (s *Source) namespacesOf(kind gatewayapi.Kind) []string {
	if kind.Name == gatewayapi.KindSecret && len(s.config.SecretNamespaces) > 0 {
		return s.config.SecretNamespaces
	}
	return []string{metav1.NamespaceAll}
}

func (s *Source) watchResource(ctx context.Context, r *resource, namespace string, listed func()) {
	l := listWatch[*entry]{
		api: s.api, path: r.path(namespace), log: s.config.Log, decode: r.decode, update: s.mirror.update,
		replace: func(all []*entry) {
			s.mirror.replace(r.Name, namespace, r, all)
			listed()
		},
	}
	if r.Name == gatewayapi.KindSecret {
		l.fields = "type!=helm.sh/release.v1,type!=kubernetes.io/service-account-token"
	}
	l.run(ctx)
}

// watchDefinitions fires a kind's trigger whenever its CRD may have changed, and once at the start.
func (s *Source) watchDefinitions(ctx context.Context, redefined map[string]kube.Trigger) {
	l := listWatch[string]{
		api: s.api, path: crdPath, metadataOnly: true, log: s.config.Log,
		decode: func(data []byte) string {
			var crd metav1.PartialObjectMetadata
			_ = json.Unmarshal(data, &crd) // Without a name it matches no kind.
			return crd.Name
		},
		replace: func([]string) {
			for _, trigger := range redefined {
				trigger.Fire()
			}
		},
		update: func(name string, _ bool) {
			if trigger := redefined[name]; trigger != nil {
				trigger.Fire()
			}
		},
	}
	l.run(ctx)
}

// watchCustomKind watches kind at whichever version its CRD serves, for as long as there is one.
func (s *Source) watchCustomKind(ctx context.Context, kind gatewayapi.Kind, redefined kube.Trigger, listed func()) {
	watched, stop := "", func() {}
	defer func() { stop() }()
	for backoff := newBackoff(); ; {
		select {
		case <-ctx.Done():
			return
		case <-redefined:
		}
		version, err := s.servedVersion(ctx, kind)
		if err != nil {
			if ctx.Err() == nil {
				s.config.Log.Warn("cannot read a CRD; retrying", "error", err)
			}
			pause(ctx, backoff.Step())
			redefined.Fire()
			continue
		}
		if version != watched {
			stop()
			watched, stop = version, func() {}
			if version != "" {
				stop = background(ctx, func(ctx context.Context) { s.watchResource(ctx, &resource{kind, version}, metav1.NamespaceAll, listed) })
			}
		}
		if version == "" {
			s.mirror.replace(kind.Name, metav1.NamespaceAll, nil, nil)
			listed()
		}
	}
}

// background runs f, and returns a function that cancels it and waits for it.
func background(ctx context.Context, f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { f(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// definition is the part of a CRD that says what can be watched.
type definition struct {
	Spec struct {
		Versions []struct {
			Name   string `json:"name"`
			Served bool   `json:"served"`
		} `json:"versions"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

// servedVersion returns the best version of kind that can be watched, or "".
func (s *Source) servedVersion(ctx context.Context, kind gatewayapi.Kind) (string, error) {
	var crd definition
	if err := fetch(ctx, s.api.Get().AbsPath(crdPath, crdName(kind)), &crd); apierrors.IsNotFound(err) {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("get %s: %w", crdName(kind), err)
	}
	established := func(c metav1.Condition) bool { return c.Type == "Established" && c.Status == metav1.ConditionTrue }
	var served []string
	for _, version := range crd.Spec.Versions {
		if version.Served && slices.ContainsFunc(crd.Status.Conditions, established) {
			served = append(served, version.Name)
		}
	}
	for _, version := range append(slices.Clip(kind.Versions), served...) {
		if slices.Contains(served, version) && kind.Reads(version) {
			return version, nil
		}
	}
	if len(served) > 0 {
		s.config.Log.Error("a CRD serves no version that Weft reads, so its objects have no effect",
			"crd", crdName(kind), "served", served, "supported", kind.Versions)
	}
	return "", nil
}
