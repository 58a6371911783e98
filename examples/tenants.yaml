# Two tenants that use the same addresses, on the same nodes, and never meet.
apiVersion: v1
kind: Namespace
metadata:
  name: red
---
apiVersion: kubeovn.io/v1
kind: Vpc
metadata:
  name: red
spec:
  namespaces: [red]
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata:
  name: red-net
spec:
  vpc: red
  cidrBlock: 10.0.1.0/24
  namespaces: [red]
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: red
  labels: {app: web}
  annotations:
    ovn.kubernetes.io/ip_address: 10.0.1.10
spec:
  nodeName: node1
  containers:
    - name: http
      image: weft.test/toolbox
      command: [sh, -c, "echo Hello from red >/tmp/index.html && exec catatonit -- busybox httpd -f -h /tmp"]
    - name: iperf3
      image: weft.test/toolbox
      command: [catatonit, --, iperf3, --server]
---
apiVersion: v1
kind: Pod
metadata:
  name: client
  namespace: red
  annotations:
    ovn.kubernetes.io/ip_address: 10.0.1.20
spec:
  nodeName: node2
  containers:
    - name: toolbox
      image: weft.test/toolbox
---
apiVersion: v1
kind: Namespace
metadata:
  name: blue
---
apiVersion: kubeovn.io/v1
kind: Vpc
metadata:
  name: blue
spec:
  namespaces: [blue]
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata:
  name: blue-net
spec:
  vpc: blue
  cidrBlock: 10.0.1.0/24
  namespaces: [blue]
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: blue
  labels: {app: web}
  annotations:
    ovn.kubernetes.io/ip_address: 10.0.1.10
spec:
  nodeName: node1
  containers:
    - name: http
      image: weft.test/toolbox
      command: [sh, -c, "echo Hello from blue >/tmp/index.html && exec catatonit -- busybox httpd -f -h /tmp"]
---
apiVersion: v1
kind: Pod
metadata:
  name: client
  namespace: blue
  annotations:
    ovn.kubernetes.io/ip_address: 10.0.1.30
spec:
  nodeName: node2
  containers:
    - name: toolbox
      image: weft.test/toolbox
