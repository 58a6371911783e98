package bench

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"text/template"
	"time"
)

const (
	smallReply = 64
	largeReply = 1_000_000
	// commonRoutes is the size of the table that every proxy gets.
	commonRoutes = 20
)

// route is one hostname and path prefix. Every ten share a hostname and a Service.
type route struct{ Index, Service int }

func (r route) Host() string   { return fmt.Sprintf("app%d.bench.test", r.Service) }
func (r route) Prefix() string { return fmt.Sprintf("/api/v%d", r.Index) }

// site is a backend, and what it takes to put proxies before it.
type site struct {
	*machine
	backend          *server
	certificate, key string // PEM
}

// settings are what the files in testdata are filled in with.
type settings struct {
	Dir, Name           string
	Plain, TLS, Backend int
	Routes              []route
	Services            []route // the first route of each
	Certificate, Key    string  // base64
	Policies            bool
}

func newSite(t *testing.T) *site {
	s := &site{machine: newMachine(t), backend: newServer(t, "backend")}
	s.certificate, s.key = selfSigned(t)
	s.write(t, "tls.pem", s.certificate+s.key)
	s.write(t, "large", strings.Repeat("x", largeReply))
	s.backend.start(t, s.machine, s.nginxCommand(t, s.loadCPU, s.render(t, "backend.conf", s.settings(t, s.backend, 1))))
	return s
}

func (s *site) settings(t *testing.T, proxy *server, routes int) settings {
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	values := settings{
		Dir: s.dir, Name: proxy.name, Plain: proxy.plain, TLS: proxy.tls, Backend: s.backend.plain,
		Certificate: encode(s.certificate), Key: encode(s.key),
	}
	var requests strings.Builder
	for i := range routes {
		r := route{i, i / 10}
		values.Routes = append(values.Routes, r)
		if i%10 == 0 {
			values.Services = append(values.Services, r)
		}
		fmt.Fprintln(&requests, r.Host(), r.Prefix())
	}
	proxy.requests = s.write(t, proxy.name+".requests", requests.String())
	return values
}

func (s *site) render(t *testing.T, file string, values settings) string {
	parsed, err := template.ParseFiles(filepath.Join("testdata", file+".tmpl"))
	must(t, err)
	var text strings.Builder
	must(t, parsed.Execute(&text, values))
	return s.write(t, values.Name+"-"+file, text.String())
}

func (s *site) weft(t *testing.T, name string, routes int, policies bool) *server {
	proxy := newServer(t, name)
	values := s.settings(t, proxy, routes)
	values.Policies = policies
	return proxy.start(t, s.machine, command(t, s.proxyCPU, "../../bin/weft", "proxy", "-f", s.render(t, "weft.yaml", values), "--address", "127.0.0.1"))
}

func (s *site) haproxy(t *testing.T) *server {
	proxy := newServer(t, "haproxy")
	values := s.settings(t, proxy, commonRoutes)
	s.render(t, "routes.map", values)
	config := s.render(t, "haproxy.cfg", values)
	return proxy.start(t, s.machine, command(t, s.proxyCPU, "haproxy", "-db", "-f", config))
}

func (s *site) nginx(t *testing.T) *server {
	proxy := newServer(t, "nginx")
	return proxy.start(t, s.machine, s.nginxCommand(t, s.proxyCPU, s.render(t, "nginx.conf", s.settings(t, proxy, commonRoutes))))
}

func (s *site) nginxCommand(t *testing.T, cpu int, config string) *exec.Cmd {
	return command(t, cpu, "nginx", "-e", "stderr", "-p", s.dir, "-c", config, "-g", "daemon off; master_process off; pid "+config+".pid;")
}

func (s *site) traefik(t *testing.T) *server {
	proxy := newServer(t, "traefik")
	return proxy.start(t, s.machine, command(t, s.proxyCPU, "traefik",
		"--global.checkNewVersion=false", "--global.sendAnonymousUsage=false",
		fmt.Sprint("--entryPoints.plain.address=127.0.0.1:", proxy.plain),
		fmt.Sprint("--entryPoints.tls.address=127.0.0.1:", proxy.tls), "--entryPoints.tls.http.tls=true",
		"--providers.file.filename="+s.render(t, "traefik.yaml", s.settings(t, proxy, commonRoutes))))
}

func selfSigned(t *testing.T) (certificate, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	self := &x509.Certificate{DNSNames: []string{"*.bench.test"}, NotBefore: time.Now(), NotAfter: time.Now().Add(24 * time.Hour)}
	self.Subject.CommonName = "bench.test"
	der, err := x509.CreateCertificate(rand.Reader, self, self, private.Public(), private)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}
