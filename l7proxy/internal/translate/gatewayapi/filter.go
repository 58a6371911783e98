package gatewayapi

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

const defaultCORSMaxAge = 5 // seconds

// filters returns a fault if some filter cannot be applied. Requests must then fail rather than skip it.
func (b *ruleBuilder) filters(field string, specs []gatewayv1.HTTPRouteFilter, u upstream) (filters table.Filters, fault *problem.Problem) {
	for i, spec := range specs {
		fault = cmp.Or(fault, b.addFilter(&filters, index(field, i), spec, u))
	}
	if fault != nil {
		for i := range b.route.parents {
			b.route.parents[i].closed = cmp.Or(b.route.parents[i].closed, fault)
		}
	}
	return filters, fault
}

func (b *ruleBuilder) addFilter(filters *table.Filters, field string, spec gatewayv1.HTTPRouteFilter, u upstream) (fault *problem.Problem) {
	switch spec.Type {
	case gatewayv1.HTTPRouteFilterRequestHeaderModifier:
		filters.RequestHeaders, fault = b.headerEdit(field+".requestHeaderModifier", spec.RequestHeaderModifier)
	case gatewayv1.HTTPRouteFilterResponseHeaderModifier:
		filters.ResponseHeaders, fault = b.headerEdit(field+".responseHeaderModifier", spec.ResponseHeaderModifier)
	case gatewayv1.HTTPRouteFilterURLRewrite:
		filters.Rewrite = &table.Rewrite{Hostname: text(spec.URLRewrite.Hostname, "")}
		filters.Rewrite.Path, fault = b.pathEdit(field+".urlRewrite.path", spec.URLRewrite.Path)
	case gatewayv1.HTTPRouteFilterRequestRedirect:
		filters.Redirect = redirectOf(spec.RequestRedirect)
		filters.Redirect.Path, fault = b.pathEdit(field+".requestRedirect.path", spec.RequestRedirect.Path)
	case gatewayv1.HTTPRouteFilterRequestMirror:
		// A mirror that leads nowhere must not fail the request.
		backend := b.backend(field+".requestMirror.backendRef", spec.RequestMirror.BackendRef, u)
		if backend != nil {
			filters.Mirrors = append(filters.Mirrors, table.Mirror{Backend: backend, Fraction: mirrorShare(spec.RequestMirror)})
		}
	case gatewayv1.HTTPRouteFilterCORS:
		filters.CORS = corsOf(spec.CORS)
	case gatewayv1.HTTPRouteFilterExtensionRef:
		fault = b.route.invalid(field+".extensionRef", reasonInvalidKind,
			"kind %q of group %q is not supported, so requests get 500; remove the filter", spec.ExtensionRef.Kind, spec.ExtensionRef.Group)
		b.badReference(fault)
	default:
		fault = b.route.invalid(field+".type", reasonUnsupportedValue,
			"%s is not supported, so requests get 500; remove the filter", spec.Type)
	}
	return fault
}

// framingHeaders belong to one connection. Editing them would let a route's author desynchronise a shared one.
var framingHeaders = []string{"connection", "content-length", "keep-alive", "transfer-encoding", "upgrade"}

func (b *ruleBuilder) headerEdit(field string, spec *gatewayv1.HTTPHeaderFilter) (edit table.HeaderEdit, fault *problem.Problem) {
	editable := func(field, name string) bool {
		if slices.Contains(framingHeaders, strings.ToLower(name)) {
			b.route.unsupported(field, "has no effect: the proxy itself sets %s", name)
			return false
		}
		return true
	}
	headers := func(field string, specs []gatewayv1.HTTPHeader) (list []table.Header) {
		for i, header := range specs {
			name := string(header.Name)
			switch {
			case !httpguts.ValidHeaderFieldValue(header.Value):
				fault = cmp.Or(fault, b.route.invalid(index(field, i)+".value", reasonUnsupportedValue,
					"holds a line break or another control character, so requests get 500; remove it"))
			case slices.ContainsFunc(list, func(h table.Header) bool { return strings.EqualFold(h.Name, name) }):
				b.route.unsupported(index(field, i), "has no effect: only the first entry for %q counts", name)
			case editable(index(field, i), name):
				list = append(list, table.Header{Name: name, Value: header.Value})
			}
		}
		return list
	}
	edit.Set, edit.Add = headers(field+".set", spec.Set), headers(field+".add", spec.Add)
	for i, name := range spec.Remove {
		if editable(index(field+".remove", i), name) {
			edit.Remove = append(edit.Remove, name)
		}
	}
	return edit, fault
}

func (b *ruleBuilder) pathEdit(field string, spec *gatewayv1.HTTPPathModifier) (*table.PathEdit, *problem.Problem) {
	if spec == nil {
		return nil, nil
	}
	value := *cmp.Or(spec.ReplacePrefixMatch, spec.ReplaceFullPath)
	if value != "" && !pathSyntax.MatchString(value) {
		return nil, b.route.invalid(field, reasonUnsupportedValue,
			"%q is not a path, so requests get 500; start it with \"/\", percent-encode it, and leave out any query", value)
	}
	return &table.PathEdit{Prefix: spec.Type == gatewayv1.PrefixMatchHTTPPathModifier, Value: cmp.Or(value, "/")}, nil
}

func redirectOf(spec *gatewayv1.HTTPRequestRedirectFilter) *table.Redirect {
	redirect := &table.Redirect{Scheme: text(spec.Scheme, ""), Hostname: text(spec.Hostname, "")}
	if spec.StatusCode != nil {
		redirect.Status = *spec.StatusCode
	}
	if spec.Port != nil {
		redirect.Port = uint16(*spec.Port)
	}
	return redirect
}

func mirrorShare(spec *gatewayv1.HTTPRequestMirrorFilter) float64 {
	switch {
	case spec.Percent != nil:
		return float64(*spec.Percent) / 100
	case spec.Fraction != nil:
		return float64(spec.Fraction.Numerator) / float64(*cmp.Or(spec.Fraction.Denominator, new(int32(100))))
	}
	return 1
}

func corsOf(spec *gatewayv1.HTTPCORSFilter) *table.CORS {
	return &table.CORS{
		AllowOrigins:     texts(spec.AllowOrigins),
		AllowMethods:     texts(spec.AllowMethods),
		AllowHeaders:     texts(spec.AllowHeaders),
		ExposeHeaders:    texts(spec.ExposeHeaders),
		AllowCredentials: spec.AllowCredentials != nil && *spec.AllowCredentials,
		MaxAge:           time.Duration(cmp.Or(spec.MaxAge, defaultCORSMaxAge)) * time.Second,
	}
}
