package gatewayapi

import (
	"encoding/json"
	"flag"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/tools/txtar"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

var update = flag.Bool("update", false, "rewrite the golden files")

var (
	fileSettings    = Settings{Address: netip.MustParseAddr("127.0.0.1")}
	clusterSettings = Settings{Controllers: []string{ControllerName, "example.com/inherited"}}
)

// TestGolden translates each archive's first file, as files or as a cluster's objects according to its name.
func TestGolden(t *testing.T) {
	ca := proxytest.NewCA(t)
	certificate, key := proxytest.PEM(t, ca.Issue("example.com"))
	secrets := strings.NewReplacer("$CA", strconv.Quote(string(ca.PEM())), "$CERT", strconv.Quote(string(certificate)), "$KEY", strconv.Quote(string(key)))
	paths, _ := filepath.Glob("testdata/*.txtar")
	if len(paths) == 0 {
		t.Fatal("no scenarios")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			archive, err := txtar.ParseFile(path)
			if err != nil {
				t.Fatal(err)
			}
			input := archive.Files[0]
			set := parse(t, secrets.Replace(string(input.Data)))
			translator := New(fileSettings)
			if input.Name == "cluster.yaml" {
				translator = clusterOf(t, set)
			} else {
				for _, source := range set.Objects {
					translator.Set(FromManifest(source))
				}
			}
			got := dump(translator.Translate())
			if *update {
				archive.Files = []txtar.File{input, {Name: "want", Data: []byte(got)}}
				if err := os.WriteFile(path, txtar.Format(archive), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			if diff := cmp.Diff(string(archive.Files[1].Data), got); diff != "" {
				t.Errorf("-want +got (-update rewrites the file):\n%s", diff)
			}
		})
	}
}

func parse(t testing.TB, text string) *manifest.Set {
	t.Helper()
	set := manifest.Parse("input", []byte(text))
	if len(set.Errors) > 0 {
		t.Fatal(set.Errors[0])
	}
	return set
}

func clusterOf(t *testing.T, set *manifest.Set) *Translator {
	translator := New(clusterSettings)
	var networks network.Input
	for _, source := range set.Objects {
		var data json.RawMessage
		problems := source.DecodeField("", &data)
		switch source.GVK.Kind {
		case "Vpc":
			networks.Vpcs = append(networks.Vpcs, &kubeovnv1.Vpc{})
			problems = source.Decode(networks.Vpcs[len(networks.Vpcs)-1])
		case "Subnet":
			networks.Subnets = append(networks.Subnets, &kubeovnv1.Subnet{})
			problems = source.Decode(networks.Subnets[len(networks.Subnets)-1])
		case AddressKind.Name:
			translator.Set(AddressKind.FromServer(data))
		default:
			kind, _ := FindKind(source.GVK.Group, source.GVK.Kind)
			translator.Set(kind.FromServer(data))
		}
		if len(problems) > 0 {
			t.Fatal(problems[0])
		}
	}
	model, problems := network.Resolve(network.DefaultConfig(), networks)
	if len(problems) > 0 {
		t.Fatal(problems[0])
	}
	translator.SetNetworks(model)
	return translator
}
