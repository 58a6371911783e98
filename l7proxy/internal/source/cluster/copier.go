package cluster

import (
	"context"
	"crypto/rand"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

const (
	// removalDelay lets every proxy learn that it no longer needs a copy before the copy goes.
	removalDelay = 10 * time.Second
	// longestStart bounds how long the first copies hold up the proxies.
	longestStart = 2 * time.Minute
)

// copier is the leader's part of the proxy.
type copier struct {
	*controlplane.Loop
	config Config
	client corev1client.SecretInterface

	// wanted and stored are by the copies' names.
	wanted *memo.Table[string, wantedCopy]
	stored *memo.Table[string, *corev1.Secret]
	// unwritten has the wanted copies that differ from those stored, and unwanted says since when one is not needed.
	unwritten *memo.Table[string, struct{}]
	unwanted  *memo.Table[string, time.Time]
	// untried has the copies that were wanted at the start, until a write of each has ended or startBy has come.
	untried *memo.Table[string, struct{}]
	startBy time.Time
}

func newCopier(loop *controlplane.Loop, config Config, client corev1client.SecretInterface) *copier {
	c := &copier{
		Loop: loop, config: config, startBy: time.Now().Add(longestStart),
		wanted: memo.NewTable[string](memo.DeepEqual[wantedCopy]), unwritten: memo.NewTable[string](memo.Identical[struct{}]),
		unwanted: memo.NewTable[string](time.Time.Equal), untried: memo.NewTable[string](memo.Identical[struct{}]),
	}
	c.client = notingClient{client, func(name string) { c.Post(func() { c.untried.Delete(name) }) }}
	return c
}

// notingClient calls tried after each write, whatever has come of it.
type notingClient struct {
	corev1client.SecretInterface
	tried func(name string)
}

func (n notingClient) Create(ctx context.Context, secret *corev1.Secret, options metav1.CreateOptions) (*corev1.Secret, error) {
	defer n.tried(secret.Name)
	return n.SecretInterface.Create(ctx, secret, options)
}

func (n notingClient) Update(ctx context.Context, secret *corev1.Secret, options metav1.UpdateOptions) (*corev1.Secret, error) {
	defer n.tried(secret.Name)
	return n.SecretInterface.Update(ctx, secret, options)
}

type wantedCopy struct {
	secret *corev1.Secret
	tenant string
}

// Copy keeps, until ctx ends, a copy of the keys that the proxies need: those of the Secrets and ConfigMaps to which
// their Gateways and policies are permitted to refer. It reads only objects that no node may write.
func Copy(ctx context.Context, loop *controlplane.Loop, config Config) error {
	translator := gatewayapi.New(gatewayapi.Settings{Controllers: config.Controllers})
	source, err := newSource(config, translator, gatewayapi.NeedsKinds())
	if err != nil {
		return err
	}
	source.readsOriginals = true
	c := newCopier(loop, config, config.Kube.CoreV1().Secrets(kube.CopiesNamespace))
	c.stored, err = c.mirrorSecrets(ctx, kube.Filter{Namespace: kube.CopiesNamespace})
	if err != nil {
		return err
	}
	own, err := c.mirrorSecrets(ctx, kube.Filter{Namespace: config.Namespace, Fields: "metadata.name=" + sessionSecret})
	if err != nil {
		return err
	}
	if err := source.watchKinds(ctx); err != nil {
		return err
	}
	c.Receive()
	shares := newShares(c.stored.PeekAll(), func(original problem.Ref) { c.reportRefusal(source.translator.Object(original)) })
	// The first pass removes every copy that is not wanted by then.
	excerpts := source.excerpts(ctx)
	c.wanted.Replace(shares.wantedCopies(excerpts))
	for name := range c.wanted.PeekAll() {
		c.untried.Set(name, struct{}{})
	}
	go c.follow(ctx, source, shares, excerpts)

	memo.NewRule(c.Graph, controlplane.StageTranslate, c.keep).FollowKeys(c.wanted, c.stored)
	memo.Run(c.Graph, controlplane.StageReport, func(r *memo.Reader) { c.keepSessionKey(r, own) })
	c.Run(ctx)
	return nil
}

func (c *copier) mirrorSecrets(ctx context.Context, filter kube.Filter) (*memo.Table[string, *corev1.Secret], error) {
	return kube.MirrorByName(ctx, c.Graph, kube.Watch[corev1.Secret](ctx, c.config.Kube.CoreV1().RESTClient(), "secrets", filter))
}

func (s *Source) excerpts(ctx context.Context) *gatewayapi.Excerpts {
	for ref, e := range s.objects.takeChanged() {
		if e == nil {
			s.translator.Delete(ref)
		} else {
			s.translator.Set(e.object)
		}
	}
	s.fetchBodies(ctx, s.translator.Excerpts())
	return s.translator.Excerpts()
}

func (c *copier) follow(ctx context.Context, source *Source, shares *shares, last *gatewayapi.Excerpts) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-source.Changed():
		}
		if excerpts := source.excerpts(ctx); excerpts != last {
			last = excerpts
			wanted := shares.wantedCopies(excerpts)
			c.Post(func() { c.wanted.Replace(wanted) })
		}
	}
}

func (c *copier) reportRefusal(original *gatewayapi.Object) {
	ref := original.Ref
	c.Log.Warn("a namespace has used its share of the copies", "refused", ref.String())
	c.Events.Eventf(
		&corev1.ObjectReference{APIVersion: "v1", Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name, UID: original.Value.GetUID()},
		corev1.EventTypeWarning, "CopyRefused",
		"the proxies take at most %d MiB of a namespace's certificates, CA bundles and response bodies, so they do not get this "+
			"version of it, and may lack others; shrink some, or delete the Gateways and policies that are not needed", maxCopiedBytes>>20)
}

func (c *copier) keep(r *memo.Reader, name string) {
	if want, ok := c.wanted.Peek(name); ok {
		if !controlplane.Keep(c.Loop, r, "Secret", want.tenant, c.client, c.stored, want.secret) {
			c.unwritten.Put(r, name, struct{}{})
		}
		return
	}
	stored, ok := c.stored.Peek(name)
	if !ok || stored.Labels[labelCopy] == "" {
		return
	}
	since, known := c.unwanted.Peek(name)
	if !known {
		since = time.Now()
	}
	c.unwanted.Put(r, name, since)
	if left := removalDelay - time.Since(since); left > 0 {
		r.RunAgainIn(left)
		return
	}
	c.WriteObject(r, "Secret", stored, func(ctx context.Context) error {
		return c.client.Delete(ctx, name, *metav1.NewRVDeletionPrecondition(stored.ResourceVersion))
	})
}

// keepSessionKey makes the key, and copies it. A proxy starts only once it has that copy, so the first waits for the others.
func (c *copier) keepSessionKey(r *memo.Reader, own *memo.Table[string, *corev1.Secret]) {
	secret := &corev1.Secret{Type: corev1.SecretTypeOpaque}
	secret.Namespace, secret.Name = c.config.Namespace, sessionSecret
	original, exists := own.Get(r, sessionSecret)
	_, copied := c.stored.Get(r, sessionSecret)
	if !exists && copied {
		return // The proxies still use the copy, and a restore may bring the original back.
	}
	if !exists {
		key := make([]byte, sessionKeyBytes)
		_, _ = rand.Read(key) // It never fails.
		secret.Data = map[string][]byte{sessionKeyField: key}
		controlplane.Keep(c.Loop, r, "Secret", sessionSecret, c.config.Kube.CoreV1().Secrets(c.config.Namespace), own, secret)
		return
	}
	if !copied && c.awaitsCopies(r) {
		return
	}
	secret.Namespace, secret.Data = kube.CopiesNamespace, map[string][]byte{sessionKeyField: original.Data[sessionKeyField]}
	controlplane.Keep(c.Loop, r, "Secret", sessionSecret, c.client, c.stored, secret)
}

// awaitsCopies passes over a copy that has been refused, and over later ones, so that no tenant can hold up the proxies.
func (c *copier) awaitsCopies(r *memo.Reader) bool {
	left := time.Until(c.startBy)
	if left <= 0 {
		return false
	}
	for name := range c.unwritten.All(r) {
		if _, untried := c.untried.Get(r, name); untried {
			r.RunAgainIn(left)
			return true
		}
	}
	return false
}
