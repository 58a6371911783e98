# A tenant behind a VpcNatGateway. Its pod has the floating address 172.17.61.10:
#
#   weft-lab exec outside -- ping -c1 172.17.61.10
apiVersion: v1
kind: Namespace
metadata:
  name: studio
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: uplink
  namespace: studio
spec:
  config: '{"cniVersion": "0.3.1", "type": "macvlan", "master": "eth1"}'
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata:
  name: studio-outside
spec:
  provider: uplink.studio
  cidrBlock: 172.17.0.0/16
  gateway: 172.17.0.1
---
apiVersion: kubeovn.io/v1
kind: Vpc
metadata:
  name: studio
spec:
  namespaces: [studio]
  staticRoutes:
    - {cidr: 0.0.0.0/0, nextHopIP: 10.0.5.254}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata:
  name: studio-net
spec:
  vpc: studio
  default: true
  cidrBlock: 10.0.5.0/24
---
apiVersion: kubeovn.io/v1
kind: VpcNatGateway
metadata:
  name: studio
spec:
  vpc: studio
  subnet: studio-net
  lanIp: 10.0.5.254
  externalSubnets: [studio-outside]
---
apiVersion: kubeovn.io/v1
kind: IptablesEIP
metadata:
  name: web
spec:
  natGwDp: studio
  externalSubnet: studio-outside
  v4ip: 172.17.61.10
---
apiVersion: kubeovn.io/v1
kind: IptablesFIPRule
metadata:
  name: web
spec:
  eip: web
  internalIp: 10.0.5.10
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: studio
  annotations:
    ovn.kubernetes.io/ip_address: 10.0.5.10
spec:
  containers:
    - name: toolbox
      image: weft.test/toolbox
