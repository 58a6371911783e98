# A route on a Service of red, from tenants.yaml. Pods' requests to the
# ClusterIP pass through their node's proxy, which here adds a header.
apiVersion: v1
kind: Service
metadata:
  name: catalog
  namespace: red
spec:
  selector: {app: web}
  ports: [{port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: catalog
  namespace: red
spec:
  parentRefs: [{group: "", kind: Service, name: catalog, port: 80}]
  rules:
    - filters:
        - type: ResponseHeaderModifier
          responseHeaderModifier:
            set: [{name: x-route, value: catalog-route}]
      backendRefs: [{name: catalog, port: 80}]
