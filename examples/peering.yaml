# A third tenant, peered with red from tenants.yaml. Each side names the other,
# takes one end of a link network, and routes to the far Subnet across it.
apiVersion: v1
kind: Namespace
metadata:
  name: green
---
apiVersion: kubeovn.io/v1
kind: Vpc
metadata:
  name: green
spec:
  namespaces: [green]
  vpcPeerings:
    - remoteVpc: red
      localConnectIP: 169.254.0.2/30
  staticRoutes:
    - cidr: 10.0.1.0/24
      nextHopIP: 169.254.0.1
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata:
  name: green-net
spec:
  vpc: green
  cidrBlock: 10.0.2.0/24
  namespaces: [green]
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: green
  annotations:
    ovn.kubernetes.io/ip_address: 10.0.2.10
spec:
  nodeName: node3
  containers:
    - name: http
      image: weft.test/toolbox
      command: [sh, -c, "echo Hello from green >/tmp/index.html && exec catatonit -- busybox httpd -f -h /tmp"]
---
apiVersion: kubeovn.io/v1
kind: Vpc
metadata:
  name: red
spec:
  namespaces: [red]
  vpcPeerings:
    - remoteVpc: green
      localConnectIP: 169.254.0.1/30
  staticRoutes:
    - cidr: 10.0.2.0/24
      nextHopIP: 169.254.0.2
