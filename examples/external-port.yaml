# A tenant whose router has a port on the external network, and leaves from
# 172.17.60.10. The port needs a node:
#
#   kubectl label node node2 ovn.kubernetes.io/external-gw=true
apiVersion: v1
kind: Namespace
metadata:
  name: office
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: uplink
  namespace: office
spec:
  config: '{"cniVersion": "0.3.1", "type": "macvlan", "master": "eth1"}'
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata:
  name: external
spec:
  provider: uplink.office
  cidrBlock: 172.17.0.0/16
  gateway: 172.17.0.1
---
apiVersion: kubeovn.io/v1
kind: Vpc
metadata:
  name: office
spec:
  namespaces: [office]
  enableExternal: true
  staticRoutes:
    - {cidr: 0.0.0.0/0, nextHopIP: 172.17.0.1}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata:
  name: office-net
spec:
  vpc: office
  default: true
  cidrBlock: 10.0.4.0/24
---
apiVersion: kubeovn.io/v1
kind: OvnEip
metadata:
  name: office
spec:
  externalSubnet: external
  v4Ip: 172.17.60.10
---
apiVersion: kubeovn.io/v1
kind: OvnSnatRule
metadata:
  name: office
spec:
  ovnEip: office
  vpcSubnet: office-net
---
apiVersion: v1
kind: Pod
metadata:
  name: client
  namespace: office
spec:
  containers:
    - name: toolbox
      image: weft.test/toolbox
