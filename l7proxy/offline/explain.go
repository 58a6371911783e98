package offline

import (
	"context"
	"errors"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/l7proxy/internal/explain"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// Explain says what a proxy with the objects in set would do with a request.
func Explain(ctx context.Context, set *manifest.Set, request agentapi.ExplainRequest) (agentapi.Explanation, error) {
	var faults []error
	for _, err := range set.Errors {
		faults = append(faults, err)
	}
	if len(faults) > 0 {
		return agentapi.Explanation{}, errors.Join(faults...)
	}
	translator := gatewayapi.New(gatewayapi.Settings{})
	for _, source := range set.Objects {
		if _, ok := gatewayapi.FindKind(source.GVK.Group, source.GVK.Kind); ok {
			translator.Set(gatewayapi.FromManifest(source))
		}
	}
	result := translator.Translate()
	if len(result.Listeners()) == 0 {
		return agentapi.Explanation{}, errors.New("the files hold no Gateway or Service that takes routes; " +
			"add its file with another -f, or see what 'weft check' says of it")
	}
	return explain.Proxy{Result: result}.Explain(ctx, request)
}
