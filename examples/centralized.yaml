# A Subnet of the default VPC that leaves with node3's address, or node2's while node3 is away.
apiVersion: v1
kind: Namespace
metadata:
  name: billing
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata:
  name: billing-net
spec:
  cidrBlock: 10.17.1.0/24
  namespaces: [billing]
  natOutgoing: true
  gatewayType: centralized
  gatewayNode: node3,node2
---
apiVersion: v1
kind: Pod
metadata:
  name: client
  namespace: billing
spec:
  nodeName: node1
  containers:
    - name: toolbox
      image: weft.test/toolbox
