# Of green's two possible callers, both in red, this admits one.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web-only, namespace: green}
spec:
  podSelector: {}
  ingress: [{from: [{ipBlock: {cidr: 10.0.1.10/32}}], ports: [{port: 80}]}]
