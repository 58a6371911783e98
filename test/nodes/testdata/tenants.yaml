# Red and blue have the same addresses. Green is peered with red.
apiVersion: v1
kind: Namespace
metadata: {name: red}
---
apiVersion: kubeovn.io/v1
kind: Vpc
metadata: {name: red}
spec:
  namespaces: [red]
  vpcPeerings: [{remoteVpc: green, localConnectIP: 169.254.0.1/30}]
  staticRoutes: [{cidr: 10.0.2.0/24, nextHopIP: 169.254.0.2}]
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: red}
spec: {vpc: red, cidrBlock: 10.0.1.0/24, namespaces: [red]}
---
apiVersion: v1
kind: Namespace
metadata: {name: blue}
---
apiVersion: kubeovn.io/v1
kind: Vpc
metadata: {name: blue}
spec:
  namespaces: [blue]
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: blue}
spec: {vpc: blue, cidrBlock: 10.0.1.0/24, namespaces: [blue]}
---
apiVersion: v1
kind: Namespace
metadata: {name: green}
---
apiVersion: kubeovn.io/v1
kind: Vpc
metadata: {name: green}
spec:
  namespaces: [green]
  vpcPeerings: [{remoteVpc: red, localConnectIP: 169.254.0.2/30}]
  staticRoutes: [{cidr: 10.0.1.0/24, nextHopIP: 169.254.0.1}]
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: green}
spec: {vpc: green, cidrBlock: 10.0.2.0/24, namespaces: [green]}
