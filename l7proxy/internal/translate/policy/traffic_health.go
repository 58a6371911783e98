package policy

import (
	"cmp"
	"math"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	envoygatewayv1 "github.com/weftnet/weft/api/envoygateway/v1alpha1"
	"github.com/weftnet/weft/l7proxy/internal/engine/health"
)

func (b planner) health(spec *envoygatewayv1.HealthCheck) *health.Check {
	if spec == nil || spec.Active == nil && spec.Passive == nil {
		return nil
	}
	return &health.Check{Active: b.active(spec.Active), Passive: b.passive(spec.Passive)}
}

func (b planner) active(spec *envoygatewayv1.ActiveCheck) *health.Active {
	if spec == nil {
		return nil
	}
	const field = "spec.healthCheck.active."
	a := &health.Active{
		Kind:               health.Kind(b.oneOf(field+"type", spec.Type, required, "HTTP", "TCP", "GRPC")),
		Interval:           b.period(field+"interval", spec.Interval, 3*time.Second),
		Timeout:            b.period(field+"timeout", spec.Timeout, time.Second),
		InitialJitter:      b.duration(field+"initialJitter", spec.InitialJitter, 0),
		UnhealthyThreshold: int(number(b.findings, field+"unhealthyThreshold", spec.UnhealthyThreshold, 3, 1, math.MaxInt32)),
		HealthyThreshold:   int(number(b.findings, field+"healthyThreshold", spec.HealthyThreshold, 1, 1, math.MaxInt32)),
	}
	b.misplaced(spec.HTTP != nil && a.Kind != health.HTTP, field+"http", "needs the type HTTP")
	b.misplaced(spec.TCP != nil && a.Kind != health.TCP, field+"tcp", "needs the type TCP")
	b.misplaced(spec.GRPC != nil && a.Kind != health.GRPC, field+"grpc", "needs the type GRPC")
	switch a.Kind {
	case health.HTTP:
		b.httpProbe(field+"http.", orZero(spec.HTTP), a)
	case health.TCP:
		a.Send = b.payload(field+"tcp.send", orZero(spec.TCP).Send)
		a.Expect = b.payload(field+"tcp.receive", orZero(spec.TCP).Receive)
	case health.GRPC:
		a.Service = orZero(spec.GRPC).Service
	}
	return a
}

func (b planner) httpProbe(field string, spec *envoygatewayv1.HTTPCheck, a *health.Active) {
	a.Host = b.hostname(field+"hostname", spec.Hostname)
	a.Method = b.token(field+"method", strings.ToUpper(cmp.Or(spec.Method, http.MethodGet)))
	a.Path = b.path(field+"path", spec.Path)
	a.Expect = b.payload(field+"expectedResponse", spec.ExpectedResponse)
	a.Statuses = b.statuses(field+"expectedStatuses", spec.ExpectedStatuses)
	if a.Statuses == nil {
		a.Statuses = []int{http.StatusOK}
	}
}

func (f *findings) hostname(field, name string) string {
	if name != "" && len(validation.IsDNS1123Subdomain(name)) > 0 {
		f.invalid(field, "%q is not a lower-case host name", name)
	}
	return name
}

func (f *findings) path(field, path string) string {
	if _, err := url.ParseRequestURI(path); err != nil || !strings.HasPrefix(path, "/") || strings.Contains(path, " ") {
		f.invalid(field, "%q must be a percent-encoded path that starts with /", path)
	}
	return path
}

func (b planner) payload(field string, spec *envoygatewayv1.Payload) []byte {
	if spec == nil {
		return nil
	}
	kind := b.oneOf(field+".type", spec.Type, required, "Text", "Binary")
	b.misplaced((kind == "Text") != (spec.Text != nil) || (kind == "Binary") != (spec.Binary != nil), field,
		"must have text for the type Text, or binary for the type Binary")
	if kind == "Text" {
		return []byte(*orZero(spec.Text))
	}
	return spec.Binary
}

func (b planner) passive(spec *envoygatewayv1.PassiveCheck) *health.Passive {
	if spec == nil {
		return nil
	}
	const field = "spec.healthCheck.passive."
	count := func(name string, value *int32, fallback, high int32) int {
		return int(number(b.findings, field+name, value, fallback, 0, high))
	}
	return &health.Passive{
		Interval:           b.period(field+"interval", spec.Interval, 3*time.Second),
		BaseEjection:       b.period(field+"baseEjectionTime", spec.BaseEjectionTime, 30*time.Second),
		Consecutive5xx:     count("consecutive5XxErrors", spec.Consecutive5xxErrors, 5, math.MaxInt32),
		ConsecutiveGateway: count("consecutiveGatewayErrors", spec.ConsecutiveGatewayErrors, 0, math.MaxInt32),
		ConsecutiveLocal:   count("consecutiveLocalOriginFailures", spec.ConsecutiveLocalOriginFailures, 5, math.MaxInt32),
		SplitLocal:         spec.SplitExternalLocalOriginErrors,
		FailurePercent:     count("failurePercentageThreshold", spec.FailurePercentageThreshold, 0, 100),
		MaxEjectionPercent: cmp.Or(count("maxEjectionPercent", spec.MaxEjectionPercent, 0, 100), 10), // zero is unset, as in Envoy Gateway
		AlwaysEjectOne:     spec.AlwaysEjectOneEndpoint,
	}
}
