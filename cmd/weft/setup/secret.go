package setup

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
)

const (
	fieldManager = "weft-setup"
	partOfLabel  = "app.kubernetes.io/part-of"
)

// keep stops Helm and Argo CD from deleting a Secret that an earlier manifest held.
var keep = map[string]string{"helm.sh/resource-policy": "keep", "argocd.argoproj.io/sync-options": "Prune=false"}

// getSecret returns nil if there is none.
func (r *run) getSecret(ctx context.Context, name string) (*corev1.Secret, error) {
	secret, err := r.client.CoreV1().Secrets(r.namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the Secret %s: %w", name, err)
	}
	return secret, nil
}

// createSecret uses an apply request, because RBAC can limit only that way of creating to a name.
// With a manager of its own, it conflicts with a second run's values and does not replace them.
func (r *run) createSecret(ctx context.Context, name string, kind corev1.SecretType, data map[string][]byte) error {
	secret := applycorev1.Secret(name, r.namespace).WithType(kind).WithData(data).
		WithLabels(map[string]string{partOfLabel: "weft"}).WithAnnotations(keep)
	options := metav1.ApplyOptions{FieldManager: fieldManager + "-" + rand.Text()}
	if _, err := r.client.CoreV1().Secrets(r.namespace).Apply(ctx, secret, options); err != nil {
		return fmt.Errorf("create the Secret %s: %w", name, err)
	}
	r.changes = append(r.changes, Change{"Secret", name, "created"})
	return nil
}

// updateSecret fails if the Secret has changed since it was read.
func (r *run) updateSecret(ctx context.Context, old *corev1.Secret, data map[string][]byte) error {
	secret := old.DeepCopy()
	secret.Data = data
	metav1.SetMetaDataLabel(&secret.ObjectMeta, partOfLabel, "weft")
	for key, value := range keep {
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, key, value)
	}
	action := "updated"
	if maps.EqualFunc(old.Data, data, bytes.Equal) {
		if maps.Equal(old.Annotations, secret.Annotations) {
			return nil
		}
		action = "kept"
	}
	if _, err := r.client.CoreV1().Secrets(r.namespace).Update(ctx, secret, metav1.UpdateOptions{FieldManager: fieldManager}); err != nil {
		return fmt.Errorf("update the Secret %s: %w", old.Name, err)
	}
	r.changes = append(r.changes, Change{"Secret", old.Name, action})
	return nil
}

// putSecret takes what getSecret returned.
func (r *run) putSecret(ctx context.Context, old *corev1.Secret, name string, kind corev1.SecretType, data map[string][]byte) error {
	if old == nil {
		return r.createSecret(ctx, name, kind, data)
	}
	return r.updateSecret(ctx, old, data)
}
