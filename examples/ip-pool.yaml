# Addresses of red's Subnet, from tenants.yaml, set aside for the pods that name the pool.
apiVersion: kubeovn.io/v1
kind: IPPool
metadata:
  name: batch
spec:
  subnet: red-net
  ips: [10.0.1.128/28]
---
apiVersion: v1
kind: Pod
metadata:
  name: job
  namespace: red
  annotations:
    ovn.kubernetes.io/ip_pool: batch
spec:
  containers:
    - name: toolbox
      image: weft.test/toolbox
