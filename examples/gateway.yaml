# One Gateway in front of the two tenants of tenants.yaml, whose servers share an address.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: edge
  namespace: default
spec:
  gatewayClassName: weft
  listeners:
    - name: http
      protocol: HTTP
      port: 80
      allowedRoutes:
        namespaces: {from: All}
---
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: red
spec:
  selector: {app: web}
  ports: [{port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: web
  namespace: red
spec:
  parentRefs: [{name: edge, namespace: default}]
  hostnames: [red.example.com]
  rules:
    - backendRefs: [{name: web, port: 80}]
---
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: blue
spec:
  selector: {app: web}
  ports: [{port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: web
  namespace: blue
spec:
  parentRefs: [{name: edge, namespace: default}]
  hostnames: [blue.example.com]
  rules:
    - backendRefs: [{name: web, port: 80}]
