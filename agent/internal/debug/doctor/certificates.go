package doctor

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"time"
)

// renewalMargin is how long before it expires a certificate is reported, or a tenth of its lifetime if that is shorter.
const renewalMargin = 30 * 24 * time.Hour

// judgeCertificates checks the certificates with which the agent reaches OVN.
// Open connections survive their expiry, so nothing else would show it.
func judgeCertificates(folder string, now time.Time, r *report) {
	if folder == "" {
		return
	}
	const remedy = "renew OVN's certificates in the Secret that this folder is mounted from"
	for _, name := range []string{"ca.crt", "tls.crt"} {
		path := filepath.Join(folder, name)
		certificate, err := lastToExpire(path, name == "ca.crt")
		switch {
		case err != nil:
			r.fail(path, err.Error(), remedy)
		case now.After(certificate.NotAfter):
			r.fail(path, "it expired on "+certificate.NotAfter.Format(time.DateOnly), remedy)
		case certificate.NotAfter.Sub(now) < min(renewalMargin, certificate.NotAfter.Sub(certificate.NotBefore)/10):
			r.warn(path, "it expires on "+certificate.NotAfter.Format(time.DateOnly), remedy)
		}
	}
}

// lastToExpire reads a bundle of authorities, or else the first certificate of a chain.
func lastToExpire(path string, bundle bool) (last *x509.Certificate, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(text); block != nil && (bundle || last == nil); block, rest = pem.Decode(rest) {
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err == nil && (last == nil || certificate.NotAfter.After(last.NotAfter)) {
			last = certificate
		}
	}
	if last == nil {
		return nil, errors.New("it holds no certificate")
	}
	return last, nil
}
