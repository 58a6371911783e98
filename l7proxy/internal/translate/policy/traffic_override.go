package policy

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	envoygatewayv1 "github.com/weftnet/weft/api/envoygateway/v1alpha1"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// framingHeaders are the proxy's own to write: a second copy would corrupt the connection.
var framingHeaders = []string{"content-length", "transfer-encoding", "connection", "keep-alive", "upgrade", "trailer"}

func (b planner) overrides(specs []envoygatewayv1.ResponseOverride) (overrides stage.Overrides) {
	for i, spec := range specs {
		field := item("spec.responseOverride", i)
		source := b.oneOf(field+".source", spec.Source, "All", "Local", "Backend")
		o := stage.Override{
			Statuses:  b.statusRanges(field+".match.statusCodes", spec.Match.StatusCodes),
			SkipLocal: source == "Backend", SkipBackend: source == "Local",
		}
		switch {
		case (spec.Response == nil) == (spec.Redirect == nil):
			b.invalid(field, "needs exactly one of response and redirect")
		case spec.Response != nil:
			b.response(field+".response", spec.Response, &o)
		default:
			o.Redirect = b.redirect(field+".redirect", spec.Redirect)
			o.Status = o.Redirect.Status
		}
		overrides = append(overrides, o)
	}
	return overrides
}

func (b planner) statusRanges(list string, specs []envoygatewayv1.StatusMatch) (ranges []stage.StatusRange) {
	if len(specs) == 0 {
		b.invalid(list, "must list at least one status")
	}
	for i, spec := range specs {
		field := item(list, i)
		switch kind := b.oneOf(field+".type", spec.Type, "Value", "Range"); {
		case kind == "Value" && spec.Value != nil:
			ranges = append(ranges, stage.StatusRange{From: int(*spec.Value), To: int(*spec.Value)})
		case kind == "Range" && spec.Range != nil && spec.Range.Start <= spec.Range.End:
			ranges = append(ranges, stage.StatusRange{From: int(spec.Range.Start), To: int(spec.Range.End)})
		default:
			b.invalid(field, "needs a value for the type Value, or a range whose end is not below its start for the type Range")
		}
	}
	return ranges
}

func (b planner) response(field string, spec *envoygatewayv1.CustomResponse, o *stage.Override) {
	o.Status = int(number(b.findings, field+".statusCode", spec.StatusCode, 0, 200, 599))
	o.ContentType = spec.ContentType
	headers := func(list string, specs []gatewayv1.HTTPHeader) (templates []stage.HeaderTemplate) {
		for i, header := range specs {
			at := item(field+".header."+list, i)
			switch name := strings.ToLower(b.token(at+".name", string(header.Name))); {
			case name == "content-type": // it decides how the body is escaped, so it is fixed
				o.ContentType = header.Value
			case slices.Contains(framingHeaders, name):
				b.invalid(at+".name", "%s is set by the proxy; remove it", header.Name)
			default:
				value := b.template(at+".value", header.Value, stage.HeaderEscape(name))
				templates = append(templates, stage.HeaderTemplate{Name: string(header.Name), Value: value})
			}
		}
		return templates
	}
	edit := orZero(spec.Header)
	o.Set, o.Add = headers("set", edit.Set), headers("add", edit.Add)
	if len(edit.Remove) > 0 {
		b.invalid(field+".header.remove", "an override cannot remove headers; use the route's ResponseHeaderModifier")
	}
	if spec.Body != nil {
		if o.ContentType == "" {
			o.ContentType = "text/plain"
		}
		o.Body = b.template(field+".body", b.bodyText(field+".body", spec.Body), stage.BodyEscape(o.ContentType))
	}
}

func (b planner) template(field, text string, escape stage.Escape) stage.Template {
	if b.overBudget != nil {
		return stage.Template{}
	}
	template, unknown, err := stage.ParseTemplate(text, escape)
	if err != nil {
		b.invalid(field, "%v", err)
	}
	if err := b.pay(field, template.Cost()); err != nil {
		return stage.Template{}
	}
	if len(unknown) > 0 {
		b.unsupported(field, "Weft does not know the operator %s, and writes a dash in its place",
			strings.Join(unknown[:min(len(unknown), 8)], ", "))
	}
	return template
}

func (b planner) bodyText(field string, spec *envoygatewayv1.ResponseBody) string {
	switch kind := b.oneOf(field+".type", spec.Type, "Inline", "ValueRef"); {
	case kind == "Inline" && spec.Inline != nil:
		return *spec.Inline
	case kind == "ValueRef" && spec.ValueRef != nil && spec.ValueRef.Kind == "ConfigMap" && spec.ValueRef.Group == "":
		return b.configMapText(field+".valueRef", string(spec.ValueRef.Name))
	}
	b.invalid(field, "needs inline for the type Inline, or a valueRef to a ConfigMap for the type ValueRef")
	return ""
}

func (b planner) configMapText(field, name string) string {
	var configMap *corev1.ConfigMap
	if get := b.set.env.ConfigMap; get != nil {
		configMap = get(b.object.Namespace, name)
	}
	if configMap == nil {
		b.report().Unresolved(field, string(gatewayv1.PolicyReasonInvalid),
			"ConfigMap %q does not exist; create it in this namespace", name)
		return ""
	}
	body, ok := BodyOf(configMap)
	if !ok {
		b.invalid(field, "ConfigMap %q has no data; put the body under the key %s", name, BodyKey)
	}
	return body
}

// BodyKey is where a ConfigMap has a response's body.
const BodyKey = "response.body"

// BodyOf returns the value of BodyKey, or else that of the first key.
func BodyOf(configMap *corev1.ConfigMap) (body string, found bool) {
	if text, ok := configMap.Data[BodyKey]; ok || len(configMap.Data) == 0 {
		return text, ok
	}
	return configMap.Data[slices.Min(slices.Collect(maps.Keys(configMap.Data)))], true
}

func (b planner) redirect(field string, spec *envoygatewayv1.CustomRedirect) *table.Redirect {
	redirect := &table.Redirect{
		Status: int(number(b.findings, field+".statusCode", spec.StatusCode,
			http.StatusFound, http.StatusMovedPermanently, http.StatusFound)),
		Hostname: b.hostname(field+".hostname", string(spec.Hostname)),
		Port:     uint16(number(b.findings, field+".port", spec.Port, 0, 1, 65535)),
	}
	if spec.Scheme != "" {
		redirect.Scheme = b.oneOf(field+".scheme", spec.Scheme, "http", "https")
	}
	if path := spec.Path; path != nil {
		if path.Type != gatewayv1.FullPathHTTPPathModifier || path.ReplaceFullPath == nil || path.ReplacePrefixMatch != nil {
			b.invalid(field+".path", "must have the type ReplaceFullPath, and replaceFullPath alone")
		} else {
			redirect.Path = &table.PathEdit{Value: b.path(field+".path.replaceFullPath", *path.ReplaceFullPath)}
		}
	}
	return redirect
}
