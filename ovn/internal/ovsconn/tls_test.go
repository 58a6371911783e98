package ovsconn

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ovn-org/libovsdb/model"

	"github.com/weftnet/weft/ovn/ovntest"
)

// newIdentity writes a key and a certificate that signs itself, as the chart's do.
func newIdentity(t *testing.T, name string) (dir string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), NotBefore: time.Now().Add(-time.Hour), IsCA: true, BasicConstraintsValid: true}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	der, keyErr := x509.MarshalECPrivateKey(key)
	dir = t.TempDir()
	if err := errors.Join(certErr, keyErr,
		os.WriteFile(dir+"/tls.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600),
		os.WriteFile(dir+"/tls.key", pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), 0o600)); err != nil {
		t.Fatal(err)
	}
	return dir
}

func trust(t *testing.T, who, whom string) {
	t.Helper()
	cert, err := os.ReadFile(whom + "/tls.crt")
	if err := errors.Join(err, os.WriteFile(who+"/ca.crt", cert, 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestEachSideChecksTheOther(t *testing.T) {
	ovntest.EachVersion(t, func(t *testing.T, o *ovntest.OVN) {
		server, client, stranger := newIdentity(t, "server"), newIdentity(t, "client"), newIdentity(t, "stranger")
		trust(t, server, client)
		file := filepath.Join(o.Dir, "secured.db")
		o.Run("ovsdb-tool", "create", file, writeSchema(t, o))
		daemon := o.Daemon("secured", "ovsdb-server", file, "--remote=pssl:0:127.0.0.1", "-p", server+"/tls.key", "-c", server+"/tls.crt", "-C", server+"/ca.crt")
		o.Run("ovn-appctl", "-t", daemon.Control, "version") // It listens before it answers.
		port := regexp.MustCompile(`listening on port (\d+)`).FindStringSubmatch(daemon.Log())
		if port == nil {
			t.Fatal("the server names no port")
		}
		type global struct {
			UUID string `ovsdb:"_uuid"`
		}
		dial := func(certificates string) error {
			conn, err := Dial(t.Context(), Config{
				Address: "ssl:127.0.0.1:" + port[1], Certificates: certificates,
				Database: "OVN_Northbound", Tables: map[string]model.Model{"NB_Global": &global{}}, Changed: func() {},
			})
			if err == nil {
				conn.Close()
			}
			return err
		}

		trust(t, client, stranger)
		if err := dial(client); err == nil || !strings.Contains(err.Error(), "does not vouch for the server") {
			t.Errorf("with an unknown server: %v", err)
		}
		trust(t, client, server)
		if err := dial(client); err != nil {
			t.Errorf("once the server is trusted: %v", err)
		}
		trust(t, stranger, server)
		if dial(stranger) == nil {
			t.Error("an unknown client got in")
		}
	})
}

func writeSchema(t *testing.T, o *ovntest.OVN) (path string) {
	t.Helper()
	path = filepath.Join(o.Dir, "schema.json")
	if err := os.WriteFile(path, []byte(o.Run("ovsdb-client", "get-schema", o.NB, "OVN_Northbound")), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
