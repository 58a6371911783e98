# Tenants' servers are on node1, and their clients on node2.
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: red
  labels: {app: web}
  annotations: {ovn.kubernetes.io/ip_address: 10.0.1.10}
spec:
  nodeName: node1
  terminationGracePeriodSeconds: 1
  containers:
    - name: web
      image: weft.test/toolbox
      imagePullPolicy: Never
      resources: {requests: {cpu: 300m}}
      command:
        - sh
        - -c
        - |
          iperf3 --server --daemon
          socat SCTP4-LISTEN:9000,fork 'SYSTEM:echo Hello by SCTP' &
          echo Hello from red >/tmp/index.html
          exec catatonit -- busybox httpd -f -h /tmp
      readinessProbe:
        httpGet: {port: 80}
        timeoutSeconds: 10
---
apiVersion: v1
kind: Pod
metadata:
  name: client
  namespace: red
  labels: {app: client}
  annotations: {ovn.kubernetes.io/ip_address: 10.0.1.20}
spec:
  nodeName: node2
  terminationGracePeriodSeconds: 1
  containers:
    - name: client
      image: weft.test/toolbox
      imagePullPolicy: Never
      resources: {requests: {cpu: 300m}}
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: blue
  labels: {app: web}
  annotations: {ovn.kubernetes.io/ip_address: 10.0.1.10}
spec:
  nodeName: node1
  terminationGracePeriodSeconds: 1
  containers:
    - name: web
      image: weft.test/toolbox
      imagePullPolicy: Never
      command:
        - sh
        - -c
        - |
          echo Hello from blue >/tmp/index.html
          exec catatonit -- busybox httpd -f -h /tmp
---
apiVersion: v1
kind: Pod
metadata:
  name: client
  namespace: blue
  labels: {app: client}
  annotations: {ovn.kubernetes.io/ip_address: 10.0.1.20}
spec:
  nodeName: node2
  terminationGracePeriodSeconds: 1
  containers:
    - name: client
      image: weft.test/toolbox
      imagePullPolicy: Never
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: green
  labels: {app: web}
  annotations: {ovn.kubernetes.io/ip_address: 10.0.2.10}
spec:
  nodeName: node1
  terminationGracePeriodSeconds: 1
  containers:
    - name: web
      image: weft.test/toolbox
      imagePullPolicy: Never
      command:
        - sh
        - -c
        - |
          echo Hello from green >/tmp/index.html
          exec catatonit -- busybox httpd -f -h /tmp
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: default
  labels: {app: web}
spec:
  nodeName: node2
  terminationGracePeriodSeconds: 1
  containers:
    - name: web
      image: weft.test/toolbox
      imagePullPolicy: Never
      command:
        - sh
        - -c
        - |
          echo Hello from default >/tmp/index.html
          exec catatonit -- busybox httpd -f -h /tmp
      readinessProbe:
        httpGet: {port: 80}
        timeoutSeconds: 10
