# A Gateway with no cluster and no root:
#
#   python3 -m http.server --bind 127.0.0.1 8000 &
#   weft proxy -f examples/standalone --address 127.0.0.1 &
#   curl -i http://127.0.0.1:8080/files/
#
# Edit this file while the proxy runs, and the change takes effect.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: shop
spec:
  gatewayClassName: weft
  listeners:
    - {name: http, protocol: HTTP, port: 8080}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: files
spec:
  parentRefs: [{name: shop}]
  rules:
    - matches: [{path: {type: PathPrefix, value: /files}}]
      filters:
        - type: URLRewrite
          urlRewrite:
            path: {type: ReplacePrefixMatch, replacePrefixMatch: /}
        - type: ResponseHeaderModifier
          responseHeaderModifier:
            set: [{name: Cache-Control, value: no-store}]
      timeouts: {request: 10s}
      retry: {attempts: 2, codes: [503]}
      backendRefs: [{name: files, port: 80}]
    - matches: [{path: {type: Exact, value: /}}]
      filters:
        - type: RequestRedirect
          requestRedirect:
            path: {type: ReplaceFullPath, replaceFullPath: /files/}
---
apiVersion: v1
kind: Service
metadata:
  name: files
spec:
  ports: [{name: http, port: 80}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: files
  labels: {kubernetes.io/service-name: files}
addressType: IPv4
ports: [{name: http, port: 8000}]
endpoints:
  - addresses: [127.0.0.1]
