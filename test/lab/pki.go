package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"time"
)

const (
	pkiDir = Dir + "/pki/"
	// Kubeconfig is the administrator's. It works from any of the lab's hosts.
	Kubeconfig = pkiDir + "admin.conf"

	kubeconfigFormat = `apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: %[2]s}}]
clusters: [{name: lab, cluster: {server: "https://%[1]s:6443", certificate-authority: ca.crt}}]
users: [{name: %[2]s, user: {client-certificate: %[2]s.crt, client-key: %[2]s.key}}]
`
)

type keyPair struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// writePKI makes one authority and, for each identity, a certificate, a key and a kubeconfig.
func writePKI() error {
	ca, err := issue("ca", &x509.Certificate{
		Subject: pkix.Name{CommonName: "weft-lab"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	if err != nil {
		return err
	}
	identities := map[string]*x509.Certificate{
		"admin":      {Subject: pkix.Name{CommonName: "admin", Organization: []string{"system:masters"}}},
		"kube-proxy": {Subject: pkix.Name{CommonName: "system:kube-proxy"}},
		string(Control): {
			Subject:     pkix.Name{CommonName: "kube-apiserver"},
			DNSNames:    []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"},
			IPAddresses: append(Control.ips(), net.ParseIP("10.96.0.1")),
		},
	}
	for _, node := range Nodes {
		identities[string(node)] = &x509.Certificate{
			Subject:     pkix.Name{CommonName: "system:node:" + string(node), Organization: []string{"system:nodes"}},
			IPAddresses: node.ips(),
		}
	}
	for name, cert := range identities {
		cert.KeyUsage = x509.KeyUsageDigitalSignature
		cert.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth}
		if _, err := issue(name, cert, ca); err != nil {
			return err
		}
		if err := writeFile(pkiDir+name+".conf", fmt.Appendf(nil, kubeconfigFormat, Control.IPv4(), name)); err != nil {
			return err
		}
	}
	return nil
}

func (h Host) ips() []net.IP { return []net.IP{h.IPv4().AsSlice(), h.IPv6().AsSlice()} }

// issue writes a certificate and its key. With no signer, the certificate signs itself.
func issue(name string, cert *x509.Certificate, signer *keyPair) (*keyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	cert.NotBefore, cert.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	pair := &keyPair{cert, key}
	if signer == nil {
		signer = pair
	}
	certDER, certErr := x509.CreateCertificate(rand.Reader, cert, signer.cert, &key.PublicKey, signer.key)
	keyDER, keyErr := x509.MarshalECPrivateKey(key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, fmt.Errorf("issue certificate %s: %w", name, err)
	}
	return pair, errors.Join(
		writeFile(pkiDir+name+".crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		writeFile(pkiDir+name+".key", pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER})),
	)
}
