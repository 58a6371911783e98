# Specs by kind, which both the API server and "weft check" accept. The test derives its other objects from them.
Vpc:
  - staticRoutes: [{cidr: 0.0.0.0/0, nextHopIP: 10.0.0.1}]
    policyRoutes: [{priority: 10, action: drop, match: tcp}]
Subnet:
  - cidrBlock: 10.0.0.0/24
    acls: [{direction: to-lport, priority: 10, match: tcp, action: drop}]
IPPool:
  - {subnet: ovn-default, ips: [10.16.0.9]}
IP:
  - {podName: a, namespace: default, subnet: ovn-default}
ProviderNetwork:
  - {defaultInterface: eth1}
Vlan:
  - {id: 10, provider: a}
OvnEip:
  - {externalSubnet: outside, type: nat}
OvnSnatRule:
  - {ovnEip: a, vpcSubnet: ovn-default}
OvnFip:
  - {ovnEip: a, ipName: web.default}
OvnDnatRule:
  - {ovnEip: a, ipName: web.default, externalPort: '8080', internalPort: '80'}
VpcNatGateway:
  - {vpc: a, subnet: a, externalSubnets: [outside]}
IptablesEIP:
  - {natGwDp: a}
IptablesFIPRule:
  - {eip: a, internalIp: 10.0.0.5}
IptablesDnatRule:
  - {eip: a, internalIp: 10.0.0.5, externalPort: '8080', internalPort: '80'}
IptablesSnatRule:
  - {eip: a, internalCIDR: 10.0.0.0/24}
BgpConf:
  - {localASN: 65001, peerASN: 65002, neighbours: [192.0.2.1]}
NetworkAttachmentDefinition:
  - {config: '{"cniVersion": "0.3.1", "type": "macvlan", "master": "eth1"}'}
VpcEgressGateway:
  - externalSubnet: outside
    replicas: 1
    internalIPs: [10.16.0.9]
    externalIPs: [192.0.2.9]
    policies: [{subnets: [ovn-default]}]
  - externalSubnet: outside
    selectors: [{namespaceSelector: {matchLabels: {a: b}}, podSelector: {matchLabels: {a: b}}}]

GatewayClass:
  - {controllerName: example.com/a}
Gateway:
  - gatewayClassName: weft
    addresses: [{type: IPAddress, value: 192.0.2.1}]
    listeners: &listeners
      - {name: http, protocol: HTTP, port: 80, hostname: a.example.com}
      - {name: https, protocol: HTTPS, port: 443, tls: {mode: Terminate, certificateRefs: [{name: a}]}}
      - {name: tls, protocol: TLS, port: 8443, tls: {mode: Passthrough}}
      - {name: tcp, protocol: TCP, port: 9000}
ListenerSet:
  - {parentRef: {name: a}, listeners: *listeners}
ReferenceGrant:
  - {from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: a}], to: [{group: "", kind: Service}]}
HTTPRoute:
  - parentRefs: &parents [{name: a, sectionName: http}, {name: a, sectionName: https}]
    hostnames: [a.example.com]
    rules:
      - name: a
        matches: [{path: {type: PathPrefix, value: /a}}]
        timeouts: {request: 2s, backendRequest: 1s}
        backendRefs: &backends [{name: a, port: 80}]
  - rules:
      - filters: &httpFilters
          - &request {type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: a, value: b}]}}
          - &response {type: ResponseHeaderModifier, responseHeaderModifier: {set: [{name: a, value: b}]}}
          - &mirror {type: RequestMirror, requestMirror: {backendRef: {name: a, port: 80}, fraction: {numerator: 2, denominator: 2}}}
          - {type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /b}}}
          - {type: CORS, cors: {allowOrigins: ["https://a.example.com"], allowHeaders: [a, b], allowMethods: [GET, PUT]}}
  - rules:
      - filters: &redirect [{type: RequestRedirect, requestRedirect: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /b}}}]
  - rules: [{backendRefs: [{name: a, port: 80, filters: *httpFilters}]}]
  - rules: [{backendRefs: [{name: a, port: 80, filters: *redirect}]}]
  - rules: [{sessionPersistence: &session {type: Cookie, absoluteTimeout: 1h, cookieConfig: {lifetimeType: Permanent}}}]
GRPCRoute:
  - parentRefs: *parents
    rules:
      - name: a
        matches: [{method: {service: a.B}}, {method: {method: C}}]
        filters: [*request, *response, *mirror]
        backendRefs: [{name: a, port: 80, filters: [*request, *response, *mirror]}]
  - rules: [{sessionPersistence: *session}]
TLSRoute:
  - {parentRefs: *parents, hostnames: [a.example.com], rules: [{name: a, backendRefs: *backends}]}
TCPRoute:
  - {parentRefs: *parents, rules: [{name: a, backendRefs: *backends}]}
UDPRoute:
  - {parentRefs: *parents, rules: [{name: a, backendRefs: *backends}]}
BackendTLSPolicy:
  - targetRefs: [{group: "", kind: Service, name: a, sectionName: a}, {group: "", kind: Service, name: a, sectionName: b}]
    validation:
      hostname: a.example.com
      wellKnownCACertificates: System
      subjectAltNames: [{type: Hostname, hostname: a.example.com}, {type: URI, uri: "spiffe://example.com/a"}]

XBackendTrafficPolicy:
  - targetRefs: [{group: "", kind: Service, name: a}]
    retryConstraint: {budget: {interval: 10s}, minRetryRate: {interval: 1s}}
    sessionPersistence: *session
BackendTrafficPolicy:
  - targetRefs: [&route {group: gateway.networking.k8s.io, kind: HTTPRoute, name: a}]
    responseOverride:
      - match: {statusCodes: [{value: 404}]}
        redirect: {path: {type: ReplaceFullPath, replaceFullPath: /a}}
RateLimitPolicy:
  - targetRef: *route
    limits: {a: {rates: [{limit: 1, window: 1s}]}}
