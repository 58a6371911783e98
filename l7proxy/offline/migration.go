package offline

import (
	"fmt"
	"regexp"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// envoyVariable is one of Envoy's command operators, such as %REQ(x-user)%.
var envoyVariable = regexp.MustCompile(`%[A-Z][A-Z_]{2,}(\([^)]*\))?(:\d+)?%`)

// differences finds what worked with another controller and would not in a cluster with Weft.
// The translation of files does not, since it serves every class.
func differences(object *gatewayapi.Object) (problems problem.List) {
	report := problems.For(object.Ref)
	switch value := object.Value.(type) {
	case *gatewayv1.GatewayClass:
		ours := value.Spec.ControllerName == gatewayapi.ControllerName
		if !ours {
			report.Warning("spec.controllerName", "OtherController",
				"Weft serves this class's Gateways only if the chart's proxy.controllerNames lists %q; "+
					"they then get new addresses, unless spec.addresses keeps them", value.Spec.ControllerName)
		}
		const refusal = "Weft takes no parameters, and refuses the class and its Gateways; remove the reference"
		if value.Spec.ParametersRef != nil && ours {
			report.Invalid("spec.parametersRef", string(gatewayv1.GatewayClassReasonInvalidParameters), refusal)
		} else if value.Spec.ParametersRef != nil {
			report.Unsupported("spec.parametersRef", refusal+" before Weft claims the class")
		}
	case *gatewayv1.HTTPRoute:
		for i, rule := range value.Spec.Rules {
			field := fmt.Sprintf("spec.rules[%d]", i)
			reportVariables(field, rule.Filters, report)
			for j, ref := range rule.BackendRefs {
				reportVariables(fmt.Sprintf("%s.backendRefs[%d]", field, j), ref.Filters, report)
			}
		}
	}
	return problems
}

func reportVariables(field string, filters []gatewayv1.HTTPRouteFilter, report problem.Reporter) {
	inHeaders := func(field string, headers []gatewayv1.HTTPHeader) {
		for i, header := range headers {
			if variable := envoyVariable.FindString(header.Value); variable != "" {
				report.Warning(fmt.Sprintf("%s[%d].value", field, i), "LiteralValue",
					"Envoy expands %s, and Weft sends it as it is written", variable)
			}
		}
	}
	inModifier := func(field string, modifier *gatewayv1.HTTPHeaderFilter) {
		if modifier != nil {
			inHeaders(field+".set", modifier.Set)
			inHeaders(field+".add", modifier.Add)
		}
	}
	for i, filter := range filters {
		inModifier(fmt.Sprintf("%s.filters[%d].requestHeaderModifier", field, i), filter.RequestHeaderModifier)
		inModifier(fmt.Sprintf("%s.filters[%d].responseHeaderModifier", field, i), filter.ResponseHeaderModifier)
	}
}
