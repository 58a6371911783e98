package setup

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

const (
	keyringSecret = "weft-ovn-keys"
	keyringFormat = "1"
)

// ensureOVNSecrets writes the keyring first. The other Secrets follow from it, so the next run completes one that was cut short.
func (r *run) ensureOVNSecrets(ctx context.Context, generation int) error {
	stored, err := r.getSecret(ctx, keyringSecret)
	if err != nil {
		return err
	}
	mounted := map[string]*corev1.Secret{}
	for _, p := range parties {
		secret, err := r.getSecret(ctx, p.secret)
		if err != nil {
			return err
		}
		if secret != nil {
			mounted[p.secret] = secret
		}
	}
	var keys keyring
	if stored == nil {
		keys, err = firstKeyring(mounted, generation)
	} else {
		keys, err = advance(maps.Clone(stored.Data), generation)
	}
	if err != nil {
		return err
	}
	if err := r.putSecret(ctx, stored, keyringSecret, corev1.SecretTypeOpaque, keys); err != nil {
		return err
	}
	for _, p := range parties {
		if err := r.putSecret(ctx, mounted[p.secret], p.secret, corev1.SecretTypeTLS, keys.files(p)); err != nil {
			return err
		}
	}
	return nil
}

// advance rotates once if the generation has risen. A lower one, as when the value is left out again, changes nothing.
func advance(keys keyring, generation int) (keyring, error) {
	stored, err := strconv.Atoi(string(keys["generation"]))
	if err != nil || string(keys["format"]) != keyringFormat {
		return nil, fmt.Errorf("the Secret %s is in another version's format; install that version, "+
			"or delete all the Secrets weft-ovn-* to have new certificates made", keyringSecret)
	}
	if generation <= stored {
		return keys, nil
	}
	keys["generation"] = []byte(strconv.Itoa(generation))
	return keys, keys.rotate()
}

// firstKeyring starts from the certificates that are in use, if there are any.
func firstKeyring(mounted map[string]*corev1.Secret, generation int) (keyring, error) {
	keys := keyring{"format": []byte(keyringFormat), "generation": []byte(strconv.Itoa(generation))}
	if len(mounted) == 0 {
		if err := keys.makeNext(); err != nil {
			return nil, err
		}
		return keys, keys.rotate()
	}
	const remedy = "set ovn.tls.create=false to supply your own, or delete all the Secrets weft-ovn-* to have new certificates made"
	for _, p := range parties {
		secret := mounted[p.secret]
		if secret == nil {
			return nil, fmt.Errorf("some of OVN's Secrets exist, but neither %s nor %s; %s", p.secret, keyringSecret, remedy)
		}
		keys[p.identity+".crt"] = secret.Data[corev1.TLSCertKey]
		keys[p.identity+".key"] = secret.Data[corev1.TLSPrivateKeyKey]
	}
	// The Secrets that deploy/certificates.sh makes amount to a keyring that lacks the next certificates.
	for _, p := range parties {
		if !maps.EqualFunc(keys.files(p), mounted[p.secret].Data, bytes.Equal) {
			return nil, fmt.Errorf("the Secret %s is not one of certificates.sh, and there is no %s; %s", p.secret, keyringSecret, remedy)
		}
	}
	return keys, keys.makeNext()
}
