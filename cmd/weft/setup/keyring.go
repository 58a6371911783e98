package setup

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// clockSkew is how far a node's clock may be behind that of the node that makes a certificate.
const clockSkew = 24 * time.Hour

var identities = []string{"central", "leader", "node"}

// party is one user of OVN's TLS, with the Secret that it mounts.
type party struct {
	secret   string
	identity string
	trusts   []string
}

var parties = []party{
	{"weft-ovn-northbound", "central", []string{"central", "leader"}},
	{"weft-ovn-southbound", "central", []string{"central", "leader", "node"}},
	{"weft-ovn-leader", "leader", []string{"central"}},
	{"weft-ovn-node", "node", []string{"central"}},
}

// keyring is the data of the Secret weft-ovn-keys, which no pod mounts. Each identity has a
// certificate that signs itself, so there is no authority's key to guard, and each party trusts a list.
// The list also has every identity's previous and next certificate, so that during a rotation
// the components can switch in any order, and nothing disconnects.
type keyring map[string][]byte

// rotate switches every identity to its next certificate, which was distributed in advance, and makes a new next one.
func (k keyring) rotate() error {
	for _, identity := range identities {
		k[identity+".previous.crt"] = k[identity+".crt"]
		k[identity+".crt"] = k[identity+".next.crt"]
		k[identity+".key"] = k[identity+".next.key"]
	}
	return k.makeNext()
}

func (k keyring) makeNext() error {
	for _, identity := range identities {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return err
		}
		// OpenSSL finds an issuer by its name, so no two certificates share one.
		name := "weft-ovn-" + identity + "-" + rand.Text()[:8]
		certificate, err := cert.NewSelfSignedCACert(cert.Config{CommonName: name, NotBefore: time.Now().Add(-clockSkew)}, key)
		if err != nil {
			return err
		}
		k[identity+".next.crt"], err = cert.EncodeCertificates(certificate)
		if err != nil {
			return err
		}
		k[identity+".next.key"], err = keyutil.MarshalPrivateKeyToPEM(key)
		if err != nil {
			return err
		}
	}
	return nil
}

// files returns the data of a party's Secret.
func (k keyring) files(p party) map[string][]byte {
	var trusted []byte
	for _, identity := range p.trusts {
		trusted = slices.Concat(trusted, k[identity+".previous.crt"], k[identity+".crt"], k[identity+".next.crt"])
	}
	return map[string][]byte{corev1.TLSCertKey: k[p.identity+".crt"], corev1.TLSPrivateKeyKey: k[p.identity+".key"], "ca.crt": trusted}
}
