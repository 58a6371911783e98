# A tenant whose traffic leaves from one fixed address. The gateway has one
# replica, so a second node stands by to take the address over.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
apiVersion: kubeovn.io/v1
kind: Vpc
metadata:
  name: shop
spec:
  namespaces: [shop]
  bfdPort:
    enabled: true
    ip: 10.255.255.255
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata:
  name: shop-net
spec:
  vpc: shop
  default: true
  cidrBlock: 10.0.3.0/24
---
# The external network: which interface of the nodes is on it, and its addresses.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: uplink
  namespace: shop
spec:
  config: '{"cniVersion": "0.3.1", "type": "macvlan", "master": "eth1"}'
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata:
  name: shop-uplink
spec:
  provider: uplink.shop
  cidrBlock: 172.17.0.0/16
  gateway: 172.17.0.1
---
apiVersion: kubeovn.io/v1
kind: VpcEgressGateway
metadata:
  name: out
  namespace: shop
spec:
  vpc: shop
  externalSubnet: shop-uplink
  externalIPs: [172.17.50.10]
  policies:
    - snat: true
      subnets: [shop-net]
  bfd:
    enabled: true
    minRX: 100
    minTX: 100
    multiplier: 3
  nodeSelector:
    - matchExpressions:
        - {key: kubernetes.io/hostname, operator: In, values: [node2, node3]}
---
apiVersion: v1
kind: Pod
metadata:
  name: client
  namespace: shop
spec:
  nodeName: node1
  containers:
    - name: idle
      image: weft.test/toolbox
