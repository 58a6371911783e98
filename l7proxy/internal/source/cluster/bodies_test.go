package cluster

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
	"github.com/weftnet/weft/l7proxy/internal/translate/policy"
)

const pagePolicy = `{metadata: {namespace: a, name: errors}, spec: {responseOverride: [{match: {statusCodes: [{value: 500}]},
	response: {body: {type: ValueRef, valueRef: {group: "", kind: ConfigMap, name: page}}}}]}}`

var pageRef = problem.Ref{Kind: gatewayapi.KindConfigMap, Namespace: "a", Name: "page"}

// pageCopier is the part of Copy that decides what the copies hold.
type pageCopier struct {
	t      *testing.T
	server *apiServer
	source *Source
	shares *shares
}

func newPageCopier(t *testing.T, server *apiServer) *pageCopier {
	server.put(crds, strings.Replace(crd("backendtrafficpolicies", "v1alpha1"), "networking.k8s.io", "envoyproxy.io", 1))
	server.put("backendtrafficpolicies", pagePolicy)
	server.put("configmaps", "{metadata: {namespace: a, name: another}, data: {response.body: another}}")
	client, err := kube.NewClient(&rest.Config{Host: server.url, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	config := Config{Kube: client, Namespace: "kube-system", Log: slog.New(slog.DiscardHandler)}
	source, err := newSource(config, gatewayapi.New(gatewayapi.Settings{}), gatewayapi.NeedsKinds())
	if err != nil {
		t.Fatal(err)
	}
	source.readsOriginals = true
	if err := source.watchKinds(t.Context()); err != nil {
		t.Fatal(err)
	}
	return &pageCopier{t, server, source, emptyShares(func(problem.Ref) {})}
}

func (c *pageCopier) put(data string) {
	c.server.put("configmaps", "{metadata: {namespace: a, name: page}, data: {"+data+"}}")
}

// page returns what a proxy would make of the copy.
func (c *pageCopier) page() string {
	wanted, ok := c.shares.wantedCopies(c.source.excerpts(c.t.Context()))[copyName(pageRef)]
	if !ok {
		return ""
	}
	copies := &resource{Kind: gatewayapi.Kind{Name: gatewayapi.KindConfigMap}, copied: true}
	body, _ := policy.BodyOf(copies.decode(encode(wanted.secret)).object.Value.(*corev1.ConfigMap))
	return body
}

func (c *pageCopier) await(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.After(patience); !holds(); {
		select {
		case <-c.source.Changed():
		case <-deadline:
			c.t.Fatal("timed out waiting for", what)
		}
	}
}

func TestALargePageIsCopiedAndFollowsItsEdits(t *testing.T) {
	onEachServer(t, func(t *testing.T, server *apiServer) {
		c := newPageCopier(t, server)
		for _, test := range []struct{ data, page string }{
			{"response.body: PAGE", strings.Repeat("a", 16<<10+1)},
			{"response.body: PAGE", strings.Repeat("b", 16<<10+1)},
			{"response.body: PAGE", "small"},
			{"a.html: PAGE, b.txt: other", strings.Repeat("c", 20<<10)},
			{"a: other, response.body: PAGE", strings.Repeat("d", corev1.MaxSecretSize-100)},
		} {
			c.put(strings.Replace(test.data, "PAGE", test.page, 1))
			c.await("the page of "+test.page[:1], func() bool { return c.page() == test.page })
		}
		if size := c.source.objects.get(pageRef).object.BodySize(); size != 0 {
			t.Errorf("the informer keeps %d bytes of the page", size)
		}
		server.delete("backendtrafficpolicies", pagePolicy)
		c.await("the unused page to be let go", func() bool { return c.page() == "" && c.source.translator.Object(pageRef).BodySize() == 0 })
	})
}

func TestAPageThatCannotBeFetchedStaysAsItWas(t *testing.T) {
	onEachServer(t, func(t *testing.T, server *apiServer) {
		c := newPageCopier(t, server)
		first, second := strings.Repeat("a", 20<<10), strings.Repeat("b", 20<<10)
		c.put("response.body: " + first)
		c.await("the first page", func() bool { return c.page() == first })

		server.locked(func() { server.refused = "/namespaces/a/configmaps" })
		c.put("response.body: " + second)
		c.await("a refusal", func() (refused bool) {
			if got := c.page(); got != first {
				t.Fatalf("the page is %.20q", got)
			}
			server.locked(func() { refused = server.refusals > 0 })
			return refused
		})
		server.locked(func() { server.refused = "" })
		c.await("the second page", func() bool { return c.page() == second })
	})
}
