# Specs by kind that break the CEL rules which no single change to a valid spec does.
Gateway:
  - gatewayClassName: weft
    addresses: [{type: Hostname, value: a}, {type: Hostname, value: a}, {type: Hostname, value: "-"}]
    listeners: &listeners [{name: a, protocol: TCP, port: 80, hostname: a.example.com, tls: {mode: Passthrough}}]
ListenerSet:
  - {parentRef: {name: a}, listeners: *listeners}
HTTPRoute:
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
  - rules: [{matches: *two, backendRefs: [{name: a, port: 80, filters: *redirect}]}]
  - rules: [{matches: *two, backendRefs: [{name: a, port: 80, filters: *rewrite}]}]
GRPCRoute:
  - rules: *rulesWithTooManyMatches
