# A Subnet of the default VPC, announced to the router at 172.18.0.1 by each speaker:
#
#   kubectl label node node1 ovn.kubernetes.io/bgp=true
apiVersion: kubeovn.io/v1
kind: BgpConf
metadata:
  name: default
spec:
  localASN: 65001
  peerASN: 65000
  neighbours: [172.18.0.1]
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata:
  name: routed
  annotations:
    ovn.kubernetes.io/bgp: cluster
spec:
  cidrBlock: 10.17.2.0/24
