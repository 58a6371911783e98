package policy

import (
	"maps"
	"math"
	"net/http"
	"os"
	"slices"

	envoygatewayv1 "github.com/weftnet/weft/api/envoygateway/v1alpha1"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/attribute"
)

var encodings = map[string]*stage.Encoding{"Gzip": stage.Gzip, "Brotli": stage.Brotli, "Zstd": stage.Zstd}

func (b planner) compress(spec *envoygatewayv1.BackendTrafficPolicySpec) (offers stage.Compress) {
	b.misplaced(spec.Compression != nil && spec.Compressor != nil, "spec.compression", "is the older name of compressor; keep only one")
	add := func(list string, entries []envoygatewayv1.Compressor) {
		for i, entry := range entries {
			field := item(list, i)
			offer := stage.Offer{Encoding: encodings[b.oneOf(field+".type", entry.Type, required, "Gzip", "Brotli", "Zstd")], MinLength: 30}
			if entry.MinContentLength != nil {
				offer.MinLength = b.size(field+".minContentLength", entry.MinContentLength, 0, math.MaxUint32)
			}
			offers = append(offers, offer)
		}
	}
	add("spec.compressor", spec.Compressor)
	add("spec.compression", spec.Compression)
	return offers
}

func (b planner) buffer(spec *envoygatewayv1.RequestBuffer) *stage.Buffer {
	if spec == nil {
		return nil
	}
	if spec.Limit == nil {
		b.invalid("spec.requestBuffer.limit", "is required; write it like 4096 or 10Mi")
	}
	return &stage.Buffer{Limit: b.size("spec.requestBuffer.limit", spec.Limit, 1, math.MaxUint32)}
}

func (b planner) fault(spec *envoygatewayv1.FaultInjection) *stage.Fault {
	const field, lastGRPCStatus = "spec.faultInjection", 16
	fault := new(stage.Fault)
	if spec.Delay == nil && spec.Abort == nil {
		b.invalid(field, "needs a delay or an abort")
	}
	if delay := spec.Delay; delay != nil {
		fault.Delay = b.period(field+".delay.fixedDelay", delay.FixedDelay, -1)
		fault.DelayFraction = number(b.findings, field+".delay.percentage", delay.Percentage, 100, 0, 100) / 100
	}
	if abort := spec.Abort; abort != nil {
		if (abort.HTTPStatus == nil) == (abort.GRPCStatus == nil) {
			b.invalid(field+".abort", "needs exactly one of httpStatus and grpcStatus")
		}
		fault.AbortFraction = number(b.findings, field+".abort.percentage", abort.Percentage, 100, 0, 100) / 100
		fault.Status = int(number(b.findings, field+".abort.httpStatus", abort.HTTPStatus, http.StatusOK, 200, 600))
		number(b.findings, field+".abort.grpcStatus", abort.GRPCStatus, 0, 0, lastGRPCStatus)
		fault.GRPCStatus = abort.GRPCStatus
	}
	return fault
}

func (b planner) tracing(spec *envoygatewayv1.Tracing) *stage.Tracing {
	if spec == nil {
		return nil
	}
	const field = "spec.telemetry.tracing"
	tracing := &stage.Tracing{Tracer: b.set.env.Tracer, Fraction: 1}
	if fraction := spec.SamplingFraction; fraction != nil {
		whole := number(b.findings, field+".samplingFraction.denominator", fraction.Denominator, 100, 1, math.MaxInt32)
		part := number(b.findings, field+".samplingFraction.numerator", &fraction.Numerator, 0, 0, whole)
		tracing.Fraction = float64(part) / float64(whole)
	}
	for _, name := range slices.Sorted(maps.Keys(spec.CustomTags)) {
		tracing.Tags = append(tracing.Tags, b.tag(field+".customTags."+name, name, spec.CustomTags[name]))
	}
	if tracing.Tracer == nil {
		b.unsupported(field, "has no effect until the proxy is given a collector with --otlp-endpoint")
		return nil
	}
	return tracing
}

func (b planner) tag(field, name string, spec envoygatewayv1.CustomTag) stage.Tag {
	tag := stage.Tag{Name: name}
	switch kind := b.oneOf(field+".type", spec.Type, "Literal", "Environment", "RequestHeader"); {
	case kind == "Literal" && spec.Literal != nil:
		tag.Value = spec.Literal.Value
	case kind == "Environment" && spec.Environment != nil:
		tag.Value = spec.Environment.DefaultValue
		if value, ok := os.LookupEnv(spec.Environment.Name); ok {
			tag.Value = value
		}
	case kind == "RequestHeader" && spec.RequestHeader != nil:
		tag.Value = spec.RequestHeader.DefaultValue
		tag.From = attribute.Header(b.headerName(field+".requestHeader.name", spec.RequestHeader.Name))
	default:
		b.invalid(field, "lacks the block that its type names: literal, environment or requestHeader")
	}
	return tag
}
