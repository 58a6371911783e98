# Blue's server, from tenants.yaml, now admits only the pods labelled role=auditor.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: auditors-only
  namespace: blue
spec:
  podSelector:
    matchLabels: {app: web}
  ingress:
    - from: [{podSelector: {matchLabels: {role: auditor}}}]
      ports: [{port: 80}]
---
apiVersion: v1
kind: Pod
metadata:
  name: auditor
  namespace: blue
  labels: {role: auditor}
spec:
  containers:
    - name: toolbox
      image: weft.test/toolbox
