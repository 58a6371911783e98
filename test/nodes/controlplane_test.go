package nodes

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const joinToken = "weftci.0123456789abcdef"

// startControlPlane prepares a cluster with kubeadm's defaults and without kube-proxy. Its programs
// run as plain processes here, since etcd times out under emulation. It sets KUBECONFIG.
func startControlPlane(t *testing.T, dir, logs string) {
	t.Helper()
	template, err := os.ReadFile("testdata/kubeadm.yaml")
	must(t, err)
	version := run(t, "kubeadm", "version", "--output", "short")
	config, pki, admin := filepath.Join(dir, "kubeadm.yaml"), filepath.Join(dir, "pki"), filepath.Join(dir, "super-admin.conf")
	phase := func(certificates string, args ...string) {
		t.Helper()
		values := strings.NewReplacer("${CERTIFICATES}", certificates, "${VERSION}", version)
		must(t, os.WriteFile(config, []byte(values.Replace(string(template))), 0o600))
		run(t, append([]string{"kubeadm", "init", "phase", "--config", config}, args...)...)
	}
	phase(pki, "certs", "all")
	phase(pki, "kubeconfig", "super-admin", "--kubeconfig-dir", dir)
	t.Setenv("KUBECONFIG", admin)
	t.Setenv("KUBECACHEDIR", filepath.Join(dir, "cache"))

	daemon := func(args ...string) { start(t, filepath.Join(logs, args[0]+".log"), args...) }
	daemon("etcd", "--data-dir", filepath.Join(dir, "etcd"), "--unsafe-no-fsync", "--log-level", "warn")
	daemon("kube-apiserver", "--etcd-servers", "http://127.0.0.1:2379", "--advertise-address", controlAddress,
		"--service-cluster-ip-range", "10.96.0.0/12", "--allow-privileged", "--authorization-mode", "Node,RBAC",
		"--enable-admission-plugins", "NodeRestriction", "--enable-bootstrap-token-auth",
		"--client-ca-file", pki+"/ca.crt", "--tls-cert-file", pki+"/apiserver.crt", "--tls-private-key-file", pki+"/apiserver.key",
		"--kubelet-client-certificate", pki+"/apiserver-kubelet-client.crt", "--kubelet-client-key", pki+"/apiserver-kubelet-client.key",
		"--kubelet-preferred-address-types", "InternalIP", "--service-account-issuer", "https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file", pki+"/sa.pub", "--service-account-signing-key-file", pki+"/sa.key")
	expect(t, "ok", "kubectl", "get", "--raw", "/readyz")
	daemon("kube-controller-manager", "--kubeconfig", admin, "--leader-elect=false", "--secure-port", "0",
		"--controllers", "*,bootstrapsigner", "--root-ca-file", pki+"/ca.crt", "--service-account-private-key-file", pki+"/sa.key",
		"--cluster-signing-cert-file", pki+"/ca.crt", "--cluster-signing-key-file", pki+"/ca.key")
	daemon("kube-scheduler", "--kubeconfig", admin, "--leader-elect=false", "--secure-port", "0")

	// The nodes get this configuration, so it names the usual folder.
	phase("/etc/kubernetes/pki", "upload-config", "all", "--kubeconfig", admin)
	phase(pki, "bootstrap-token", "--kubeconfig", admin)
	// The API server calls the kubelets as a member of this group.
	run(t, "kubectl", "create", "clusterrolebinding", "kubeadm:cluster-admins", "--clusterrole", "cluster-admin", "--group", "kubeadm:cluster-admins")
	run(t, "kubectl", "apply", "--filename", "../lab/files/addons/coredns.yaml")
	// Each pod and each probe costs an emulated node much.
	run(t, "kubectl", "patch", "--namespace", "kube-system", "deployment/coredns", "--patch",
		`{"spec": {"replicas": 1, "strategy": {"type": "Recreate", "rollingUpdate": null},
			"template": {"spec": {"containers": [{"name": "coredns", "readinessProbe": {"periodSeconds": 15}}]}}}}`)
}
