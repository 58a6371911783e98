package backup

import (
	"bytes"
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const sessionSecret = "weft-session-key"

var secretNames = []string{"weft-ovn-keys", "weft-ovn-northbound", "weft-ovn-southbound", "weft-ovn-leader", "weft-ovn-node", sessionSecret}

// restoreSecrets replaces no key, since running pods use it.
// OVN's certificates trust only one another, so a missing one is restored only if the others are the backup's too.
func (p *restoration) restoreSecrets(ctx context.Context) error {
	client := p.builtin.CoreV1().Secrets(p.namespace)
	var missing []corev1.Secret
	newOVNKeys := false
	for _, saved := range p.file.Secrets {
		key := objectKey{"Secret", p.namespace + "/" + saved.Name}
		switch live, err := client.Get(ctx, saved.Name, metav1.GetOptions{}); {
		case apierrors.IsNotFound(err):
			missing = append(missing, saved)
		case err != nil:
			return fmt.Errorf("get %s: %w", key, err)
		case maps.EqualFunc(live.Data, saved.Data, bytes.Equal):
			p.note(key, Unchanged, "")
		case saved.Name == sessionSecret:
			p.note(key, Kept, "the proxies use another key; for earlier sessions, delete it, restore again and restart the agents")
		default:
			newOVNKeys = true
			p.note(key, Kept, "OVN uses other keys")
		}
	}
	for _, secret := range missing {
		key := objectKey{"Secret", p.namespace + "/" + secret.Name}
		if newOVNKeys && secret.Name != sessionSecret {
			p.note(key, Failed, "it does not match OVN's other keys; upgrade the chart to have it made, or use a later backup")
			continue
		}
		secret.Namespace, secret.UID = p.namespace, ""
		_, err := client.Create(ctx, &secret, p.creating())
		if err := p.wrote(key, "", err); err != nil {
			return err
		}
	}
	return nil
}
