package setup

import (
	"context"
	"crypto/rand"
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

const counterSecret = "weft-counters"

// ensureCounterPassword stores the password twice: plain for the proxies, and as the server's configuration.
func (r *run) ensureCounterPassword(ctx context.Context) error {
	old, err := r.getSecret(ctx, counterSecret)
	if err != nil {
		return err
	}
	if old == nil {
		password := rand.Text()
		data := map[string][]byte{"password": []byte(password), "server.conf": []byte("requirepass " + password + "\n")}
		return r.createSecret(ctx, counterSecret, corev1.SecretTypeOpaque, data)
	}
	if len(old.Data["password"]) == 0 || len(old.Data["server.conf"]) == 0 {
		return fmt.Errorf("the Secret %s lacks the key password or server.conf; delete it to have a new one made", counterSecret)
	}
	return r.updateSecret(ctx, old, old.Data)
}
