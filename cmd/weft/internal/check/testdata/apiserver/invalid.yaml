# Specs by kind that break the CEL rules which no change to a valid spec does, or only a routine one.
Gateway:
  - gatewayClassName: weft
    addresses: [{type: Hostname, value: a}, {type: Hostname, value: a}, {type: Hostname, value: "-"}]
    listeners: &listeners [{name: a, protocol: TCP, port: 80, hostname: a.example.com, tls: {mode: Passthrough}}]
  - {gatewayClassName: weft, listeners: [&http {name: a, protocol: HTTP, port: 80}], addresses: [{value: 192.0.2.1}, {value: 192.0.2.1}]}
  - {gatewayClassName: weft, listeners: &twins [*http, {name: b, protocol: HTTP, port: 80}]}
ListenerSet:
  - {parentRef: {name: a}, listeners: *twins}
  - {parentRef: {name: a}, listeners: *listeners}
BackendTLSPolicy:
  - targetRefs: [{group: "", kind: Service, name: a}]
    validation: {hostname: a, wellKnownCACertificates: System, subjectAltNames: [{type: URI, uri: "spiffe://a/b", hostname: a}]}
HTTPRoute:
  - parentRefs: [{name: a, port: 80}, {name: a}]
  - parentRefs: [{name: a, port: 80}, {name: a, kind: Gateway, port: 80}]
  - parentRefs: [{name: a, port: 80}, {name: a, port: 443, sectionName: b}]
  - rules: [{filters: [{type: CORS, cors: {allowMethods: ["*", GET]}}]}]
  - rules: [{filters: [{type: CORS, cors: {allowHeaders: [a, "*"]}}]}]
  - rules: &rulesWithTooManyMatches [&nine {matches: [{}, {}, {}, {}, {}, {}, {}, {}, {}]}, *nine, *nine, *nine, *nine, *nine, *nine, *nine,
      *nine, *nine, *nine, *nine, *nine, *nine, *nine]
  - rules: [{filters: [{type: CORS, cors: {allowOrigins: ["*", "https://a.example.com"]}}]}]
  - rules: [{filters: [{type: ExternalAuth, externalAuth: {protocol: GRPC, backendRef: {name: a, port: 80}, grpc: {}, http: {}}}]}]
  - rules: [{filters: [{type: RequestRedirect, requestRedirect: {}}, {type: RequestRedirect, requestRedirect: {}}]}]
  - rules:
      - matches: &two [{path: {value: /a}}, {path: {value: /b}}]
        filters: &redirect [{type: RequestRedirect, requestRedirect: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /c}}}]
  - rules:
      - matches: *two
        filters: &rewrite [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /c}}}]
  - rules: [{matches: [], filters: *rewrite}]
  - rules: [{matches: *two, backendRefs: [{name: a, port: 80, filters: *redirect}]}]
  - rules: [{matches: *two, backendRefs: [{name: a, port: 80, filters: *rewrite}]}]
  - rules: &mirrorsTooMuch [{filters: [{type: RequestMirror, requestMirror: {backendRef: {name: a, port: 80}, fraction: {numerator: 101}}}]}]
GRPCRoute:
  - rules: *mirrorsTooMuch
  - rules: [{matches: [{method: {service: a..B}}]}]
  - rules: [{matches: [{method: {method: a.B}}]}]
  - rules: *rulesWithTooManyMatches
XBackendTrafficPolicy:
  - {targetRefs: &service [{group: "", kind: Service, name: a}], retryConstraint: {budget: {interval: 61m}}}
  - {targetRefs: *service, retryConstraint: {budget: {interval: 0s}}}
  - {targetRefs: *service, retryConstraint: {minRetryRate: {interval: 61m}}}
  - {targetRefs: *service, retryConstraint: {minRetryRate: {interval: 0s}}}
BackendTrafficPolicy:
  - targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: a}]
    telemetry: {tracing: {samplingFraction: {numerator: 101}}}
VpcEgressGateway:
  - {externalSubnet: outside, replicas: 2, internalIPs: [10.16.0.9], externalIPs: [192.0.2.9], policies: [{subnets: [ovn-default]}]}
