apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 172.18.0.2}
nodeRegistration: {name: control, criSocket: "unix:///run/containerd/containerd.sock"}
bootstrapTokens: [{token: weftci.0123456789abcdef}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: ${VERSION}
certificatesDir: ${CERTIFICATES}
proxy: {disabled: true}
