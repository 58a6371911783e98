// Package offline lets "weft check" judge manifests with the proxy's own
// translation. It speaks in internal types, and is not a stable API.
//
// It touches nothing: the caller reads the files.
package offline

import (
	"slices"

	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// Check returns the Gateway API objects and policies in set, and their problems.
// Services and the like are judged only beside such objects, and only if they are faulty.
func Check(set *manifest.Set) (judged []*manifest.Object, problems problem.List) {
	translator := gatewayapi.New(gatewayapi.Settings{})
	var faulty []*manifest.Object
	for _, source := range set.Objects {
		kind, ok := gatewayapi.FindKind(source.GVK.Group, source.GVK.Kind)
		if !ok {
			continue
		}
		object := translator.Set(gatewayapi.FromManifest(source))
		if !kind.Builtin {
			judged = append(judged, source)
			problems = append(problems, differences(object)...)
		} else if len(object.Problems) > 0 {
			faulty = append(faulty, source)
		}
	}
	if len(judged) == 0 {
		return nil, gatewayapi.NearMisses(set)
	}
	return slices.Concat(judged, faulty), slices.Concat(translator.Translate().Problems(), problems, gatewayapi.NearMisses(set))
}
