apiVersion: kubeovn.io/v1
kind: ProviderNetwork
metadata: {name: trunk}
spec: {defaultInterface: ens4}
---
apiVersion: kubeovn.io/v1
kind: Vlan
metadata: {name: vlan100}
spec: {provider: trunk, id: 100}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: vlan100}
spec: {vlan: vlan100, cidrBlock: 172.17.0.0/16, gateway: 172.17.0.1}
---
apiVersion: kubeovn.io/v1
kind: VpcEgressGateway
metadata: {name: out, namespace: red}
spec:
  vpc: red
  internalSubnet: red
  externalSubnet: vlan100
  externalIPs: [172.17.50.10]
  policies: [{snat: true, subnets: [red]}]
