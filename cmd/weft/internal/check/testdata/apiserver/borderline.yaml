# Specs by kind which are easy to refuse by mistake. The test derives no others from them.
HTTPRoute:
  # Only the experimental channel accepts this.
  - parentRefs: [{name: a, port: 80}, {name: a, port: 443}]
  # Only the standard channel accepts these two.
  - parentRefs: [{name: a, sectionName: http, port: 80}, {name: a, sectionName: https}]
  - rules:
      - matches: &header [{headers: [{name: a, value: "café  crème"}]}]
        filters: &edit [{type: ResponseHeaderModifier, responseHeaderModifier: {add: [{name: a, value: "café  crème"}]}}]
  # Both accept the rest.
  - parentRefs: [{name: a}, {name: a, namespace: default}, {name: a, group: "", kind: Service}]
  - rules:
      - matches: [{path: {value: /a}}, {path: {value: /b}}]
        backendRefs:
          - {name: a, port: 80, filters: &rewrite [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /c}}}]}
          - {name: b, port: 80, filters: *rewrite}
  - rules: [{filters: [{type: CORS, cors: {allowOrigins: ["*"], allowMethods: ["*"], allowHeaders: ["*"], exposeHeaders: ["*", a]}}]}]
  - rules: [&ten {matches: [{}, {}, {}, {}, {}, {}, {}, {}, {}, {}]}, *ten, *ten, *ten, *ten, *ten, *ten, *ten, *ten, *ten, *ten, *ten,
      {matches: [{}, {}, {}, {}, {}, {}, {}]}, {}, {matches: []}]
GRPCRoute:
  - rules: [{matches: *header, filters: *edit}]
  - rules: [{matches: [{method: {service: .a_1.B}}, {method: {type: RegularExpression, method: "C.*"}}]}]
Gateway:
  - gatewayClassName: weft
    addresses: [{type: IPAddress}, {type: IPAddress}]
    infrastructure: {labels: {example.com/A_b: c}, annotations: {A.b: c}}
    listeners: [{name: a, protocol: HTTP, port: 80}]
ListenerSet:
  - parentRef: {name: a}
    listeners:
      - {name: a, protocol: HTTPS, port: 443, tls: {options: {a: b}}}
      - {name: b, protocol: HTTPS, port: 443, hostname: b.example.com}
