package bugreport

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/weftnet/weft/internal/agentapi"
)

// Every planted secret has HUSH in it.
const planted = `
- kind: BgpConf
  metadata:
    name: default
    namespace: kept-namespace
    annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"password":"HUSH-old"}', vault.example/path: HUSH1, helm.example/namespace: kept-namespace, ovn.kubernetes.io/bgp: kept-annotation}
    managedFields: [{manager: HUSH2}]
  spec: {password: HUSH3, passwordSecretRef: {name: bgp}, neighbours: [192.0.2.1]}
- kind: HTTPRoute
  spec:
    rules:
    - matches: [{path: {value: /kept-path}, headers: [{name: x-api-key, value: "HUSH \"4\" <&>"}], queryParams: [{name: k, value: HUSH5}]}]
      filters: [{requestHeaderModifier: {set: [{name: kept-header-name, value: Bearer HUSH6}]}}]
  status: {parents: [{conditions: [{message: 'cannot use "HUSH \"4\" <&>"'}]}]}
- kind: BackendTrafficPolicy
  spec:
    healthCheck: {active: {http: {path: "/health?auth=HUSH7"}, tcp: {send: {text: AUTH HUSH8}}}}
    responseOverride: [{response: {body: {inline: HUSH9}}}]
    rateLimit: {local: {rules: [{clientSelectors: [{headers: [{name: key, value: HUSH10}]}]}]}}
    futureField: {accessToken: HUSH11}
- kind: RateLimitPolicy
  spec: {limits: {a: {when: [{predicate: "request.headers['key'] == 'HUSH12'"}]}}}
`

var plantedLog = []string{
	`msg="kept line" error="cannot use \"HUSH \\\"4\\\" <&>\""`, "the neighbour refused HUSH3",
	"store=redis://user:HUSH13@cache:6379 store=redis://:HUSH@14@cache", `password="HUSH 15" token=HUSH16`, "Authorization: Basic HUSH17abcdefg==",
	"eyJhbGciOiJIUSH.eyJzdWIiOiJ4In0.HUSH18", "-----BEGIN EC PRIVATE KEY-----\nHUSH19\n-----END EC PRIVATE KEY-----",
}

func serve(t *testing.T, mux *http.ServeMux) *agentapi.Client {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() { _ = http.Serve(listener, mux) }()
	return agentapi.NewClient(socket)
}

func answer[T any](mux *http.ServeMux, path string, report T) {
	agentapi.Handle(mux, path, func(*http.Request) (T, error) { return report, nil })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func collect(t *testing.T, config Config) (index Index, all string) {
	var packed bytes.Buffer
	config.Timeout = time.Minute
	index, err := Write(t.Context(), &packed, config)
	must(t, err)
	unzipped, err := gzip.NewReader(&packed)
	must(t, err)
	for archive := tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return index, all
		}
		must(t, err)
		data, err := io.ReadAll(archive)
		must(t, err)
		if bytes.Contains(data, []byte("HUSH")) || strings.HasSuffix(header.Name, ".json") && !json.Valid(data) {
			t.Errorf("%s holds a secret, or is not JSON:\n%s", header.Name, data)
		}
		all += header.Name + "\n" + string(data)
	}
}

var plantedRoutes = []agentapi.Route{{
	Rules:    []agentapi.RouteRule{{Matches: []string{"GET prefix /kept-match header a=HUSH20 b query c~HUSH21"}}},
	Problems: []string{"error parsing regexp: missing closing ): `(HUSH22`"},
}}

func TestArchiveHoldsNoPlantedSecret(t *testing.T) {
	var items []json.RawMessage
	must(t, yaml.Unmarshal([]byte(planted), &items))
	mux := http.NewServeMux()
	answer(mux, agentapi.ObjectsPath, []agentapi.Objects{{Resource: "all", Items: items}, {Resource: "denied", Error: "forbidden for HUSH3"}})
	answer(mux, agentapi.LogPath, plantedLog)
	answer(mux, agentapi.RoutesPath, plantedRoutes)
	answer(mux, "/v1/bgp", agentapi.BGP{Problems: []string{"HUSH3 is wrong"}})
	node := serve(t, mux)
	index, all := collect(t, Config{Agent: node, Proxy: node})
	for _, kept := range []string{"kept-annotation", "kept-namespace", "/kept-path", "kept-header-name", "192.0.2.1", "kept line", "/kept-match", "REDACTED is wrong", "@cache:6379"} {
		if !strings.Contains(all, kept) {
			t.Errorf("%q was lost from\n%s", kept, all)
		}
	}
	if index.Missing["objects/denied.json"] == "" || index.Missing["status.json"] == "" {
		t.Errorf("missing: %v", index.Missing)
	}
}

func TestArchiveIsWrittenWithoutTheAgent(t *testing.T) {
	mux := http.NewServeMux()
	answer(mux, agentapi.RoutesPath, plantedRoutes)
	index, all := collect(t, Config{Agent: agentapi.NewClient(filepath.Join(t.TempDir(), "absent")), Proxy: serve(t, mux), Host: []Source{
		{"part.txt", func(context.Context) ([]byte, error) { return []byte("half"), errors.New("cut short") }},
		program("absent.txt", "weft-no-such-program"),
	}})
	if got := strings.Join(index.Files, " "); got != "http-routes.json part.txt" || index.Missing["absent.txt"] == "" || !strings.Contains(all, "there is no agent socket") {
		t.Errorf("the archive has %s:\n%s", got, all)
	}
}
