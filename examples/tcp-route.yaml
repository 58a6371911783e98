# A Gateway that forwards TCP, unread, to red's server from tenants.yaml.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: raw
  namespace: red
spec:
  gatewayClassName: weft
  listeners: [{name: tcp, protocol: TCP, port: 7080}]
---
apiVersion: v1
kind: Service
metadata:
  name: raw
  namespace: red
spec:
  selector: {app: web}
  ports: [{port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: TCPRoute
metadata:
  name: raw
  namespace: red
spec:
  parentRefs: [{name: raw}]
  rules:
    - backendRefs: [{name: raw, port: 80}]
