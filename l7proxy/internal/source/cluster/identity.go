package cluster

import (
	"context"
	"crypto/rand"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/l7proxy/internal/backoff"
)

const (
	sessionSecret = "weft-session-key"
	// sessionKeyField carries the format: a later one would get a field of its own.
	sessionKeyField = "v1"
	sessionKeyBytes = 32
)

// Identity is what the engine needs to know of the cluster before it starts.
type Identity struct {
	Zone string
	// SessionKey is the same on every node, so that each honours the others' tokens.
	SessionKey []byte
}

// Identify asks until it has an answer, or ctx ends.
func Identify(ctx context.Context, config Config) (Identity, error) {
	for delays := backoff.New(); ; {
		identity, err := identify(ctx, config)
		if err == nil {
			return identity, nil
		}
		config.Log.Warn("waiting for the API server", "error", err)
		if !backoff.Sleep(ctx, delays.Step()) {
			return Identity{}, context.Cause(ctx)
		}
	}
}

func identify(ctx context.Context, config Config) (Identity, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	node, err := config.Kube.CoreV1().Nodes().Get(ctx, config.NodeName, metav1.GetOptions{})
	if err != nil {
		return Identity{}, fmt.Errorf("get Node %s: %w", config.NodeName, err)
	}
	secrets := config.Kube.CoreV1().Secrets(config.Namespace)
	secret, err := secrets.Get(ctx, sessionSecret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		key := make([]byte, sessionKeyBytes)
		_, _ = rand.Read(key) // It never fails.
		secret, err = secrets.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: sessionSecret}, Data: map[string][]byte{sessionKeyField: key},
		}, metav1.CreateOptions{})
	}
	if err != nil {
		return Identity{}, fmt.Errorf("get or create Secret %s/%s: %w", config.Namespace, sessionSecret, err)
	}
	if len(secret.Data[sessionKeyField]) < sessionKeyBytes {
		return Identity{}, fmt.Errorf("the Secret %s/%s needs %d bytes under %q; delete it to have a new one made",
			config.Namespace, sessionSecret, sessionKeyBytes, sessionKeyField)
	}
	return Identity{Zone: node.Labels[corev1.LabelTopologyZone], SessionKey: secret.Data[sessionKeyField]}, nil
}
