package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// CentralPodFile makes the kubelet of Control run OVN's databases and ovn-northd for as long as it exists.
var CentralPodFile = Control.path("lib/static-pods/ovn-central.json")

// writeCentralPod runs the chart's central pod on Control. Its DaemonSet cannot, since Control is not a node.
func (l *Lab) writeCentralPod(ctx context.Context) error {
	central, err := get[appsv1.DaemonSet](ctx, l, "daemonset/weft-ovn-central")
	if err != nil {
		return err
	}
	pod := corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: central.Name},
		Spec:       central.Spec.Template.Spec,
	}
	// A static pod can mount no Secret, so it gets copies.
	for i, volume := range pod.Spec.Volumes {
		if volume.Secret == nil {
			continue
		}
		folder := "lib/secrets/" + volume.Secret.SecretName
		if err := l.copyTLSSecret(ctx, volume.Secret.SecretName, Control.path(folder)); err != nil {
			return err
		}
		pod.Spec.Volumes[i].VolumeSource = corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/" + folder}}
	}
	manifest, err := json.Marshal(pod)
	if err != nil {
		return err
	}
	return replaceFile(CentralPodFile, manifest)
}

func (l *Lab) copyTLSSecret(ctx context.Context, name, folder string) error {
	secret, err := get[corev1.Secret](ctx, l, "secret/"+name)
	if err != nil {
		return err
	}
	// OVN reads the pair again when the key changes, so that comes last.
	for _, file := range []string{"ca.crt", corev1.TLSCertKey, corev1.TLSPrivateKeyKey} {
		err = errors.Join(err, replaceFile(filepath.Join(folder, file), secret.Data[file]))
	}
	return err
}

// replaceFile lets no reader see half of a file: the kubelet passes over hidden ones.
func replaceFile(path string, data []byte) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	hidden := filepath.Join(filepath.Dir(path), ".new")
	if err := writeFile(hidden, data); err != nil {
		return err
	}
	return os.Rename(hidden, path)
}

func get[T any](ctx context.Context, l *Lab, name string) (object T, err error) {
	text, err := Output(l.Kubectl(ctx, "get", "--namespace", Namespace, name, "--output", "json"))
	if err == nil {
		err = json.Unmarshal([]byte(text), &object)
	}
	return object, err
}
