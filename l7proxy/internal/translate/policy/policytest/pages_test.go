package policytest

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// pageOf gives route a's 404s the page in a ConfigMap.
func pageOf(data string) []string {
	return []string{
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: page}, data: {" + data + "}}",
		traffic(routeA, page(`{type: ValueRef, valueRef: {group: "", kind: ConfigMap, name: page}}`)),
	}
}

func TestAPageMayBeAsLargeAsAConfigMap(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	for _, test := range []struct {
		size int
		data string
	}{
		{16<<10 + 1, "response.body: PAGE"}, {20 << 10, "a.html: PAGE, b.txt: other"}, {corev1.MaxSecretSize - 100, "a: other, response.body: PAGE"},
	} {
		text := strings.Repeat("x", test.size)
		got := p.serve(pageOf(strings.Replace(test.data, "PAGE", text, 1))...).want("404", "/status/404").text
		if got != text {
			t.Errorf("{%s} of %d bytes gave %d: %.50s", test.data, test.size, len(got), got)
		}
	}
}

func TestOperatorsAddOnlySoMuchToAPage(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(pageOf("response.body: '" + strings.Repeat("%REQ(x-a)%,", 1000) + "end'")...)
	equal(t, "with a short header", p.get("/status/404", "x-a: a").text, strings.Repeat("a,", 1000)+"end")
	got := p.get("/status/404", "x-a: "+strings.Repeat("a", 30_000)).text
	if len(got) > 320<<10 || !strings.HasSuffix(got, ",end") {
		t.Errorf("with a long header the page has %d bytes", len(got))
	}
}

func TestRequestDataCannotTurnAPathIntoAnotherSite(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(traffic(routeA, `responseOverride: [{match: {statusCodes: [{value: 404}]}, response: {header: {set: [
		{name: Location, value: "/%REQ(x-a)%"}, {name: Refresh, value: "0; url=/%REQ(x-a)%"}, {name: Link, value: "</%REQ(x-a)%>"},
		{name: Content-Location, value: "/to/%REQ(x-a)%"}]}}}]`))
	for value, want := range map[string]string{"/a.test": "/%2Fa.test", `\a.test`: "/%5Ca.test", "a/b": "/a/b"} {
		got := p.get("/status/404", "x-a: "+value).Header
		equal(t, "Location", got.Get("Location"), want)
		equal(t, "Refresh", got.Get("Refresh"), "0; url="+want)
		equal(t, "Link", got.Get("Link"), "<"+want+">")
	}
	equal(t, "a slash further on", p.get("/status/404", "x-a: /b").Header.Get("Content-Location"), "/to//b")
}
