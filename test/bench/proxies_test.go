package bench

import (
	"cmp"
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
	"syscall"
	"testing"
	"text/template"
	"time"

	"github.com/weftnet/weft/test/testenv"
)

// commonRoutes is the size of the table that every proxy gets.
const commonRoutes = 20

// The peers, by the names that hack/tools.sh gives their programs.
var (
	newerPeers = []string{"haproxy3", "nginx126"}
	fastPeers  = append([]string{"haproxy", "nginx"}, newerPeers...)
	allPeers   = append([]string{"traefik"}, fastPeers...)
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

// setup is how a proxy's configuration differs from the usual one.
type setup struct {
	routes              int
	Uploads             int  // the port of a backend for them, which replaces the site's
	GRPC                int  // the port of a gRPC backend
	RateLimit           int  // requests a second for each client address
	TCP                 bool // on the plain port
	Gzip, Log, Policies bool
}

// settings are what the files in testdata are filled in with.
type settings struct {
	setup
	Dir, Name           string
	Plain, TLS, Backend int
	Threads             int
	NginxModules        string
	Routes              []route
	Services            []route // the first route of each
	Certificate, Key    string  // base64
}

func newSite(t *testing.T) *site { return newSiteOn(t, newMachine(t)) }

func newSiteOn(t *testing.T, m *machine) *site {
	s := &site{machine: m, backend: newServer(t, "backend")}
	s.certificate, s.key = selfSigned(t)
	s.write(t, "tls.pem", s.certificate+s.key)
	for _, r := range []reply{medium, megabyte, mebibyte} {
		s.write(t, r.name, string(r.body))
	}
	config := s.render(t, "backend.conf", s.settings(t, s.backend, setup{routes: 1}))
	s.backend.start(t, s.machine, s.nginxCommand(t, s.loadCPU, "nginx", config))
	return s
}

func (s *site) settings(t *testing.T, proxy *server, with setup) settings {
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	values := settings{
		setup: with, Dir: s.dir, Name: proxy.name, Plain: proxy.plain, TLS: proxy.tls, Backend: cmp.Or(with.Uploads, s.backend.plain),
		Threads: len(s.proxyCPU), NginxModules: filepath.Join(testenv.Tools(), "debian/proxies/usr/lib/nginx/modules"),
		Certificate: encode(s.certificate), Key: encode(s.key),
	}
	var requests strings.Builder
	for i := range cmp.Or(with.routes, commonRoutes) {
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

// start returns Weft and then the peers.
func (s *site) start(t *testing.T, with setup, peers ...string) []*server {
	proxies := []*server{s.weft(t, "weft", with)}
	for _, name := range peers {
		switch {
		case strings.HasPrefix(name, "haproxy"):
			proxies = append(proxies, s.haproxy(t, name, with))
		case strings.HasPrefix(name, "nginx"):
			proxies = append(proxies, s.nginx(t, name, with))
		default:
			proxies = append(proxies, s.traefik(t))
		}
	}
	return proxies
}

func (s *site) weft(t *testing.T, name string, with setup) *server {
	proxy := newServer(t, name)
	config := s.render(t, "weft.yaml", s.settings(t, proxy, with))
	return proxy.start(t, s.machine, command(t, s.proxyCPU, "../../bin/weft", "proxy", "-f", config,
		"--address=127.0.0.1", fmt.Sprint("--access-log=", with.Log)))
}

func (s *site) haproxy(t *testing.T, program string, with setup) *server {
	proxy := newServer(t, program)
	values := s.settings(t, proxy, with)
	s.render(t, "routes.map", values)
	return proxy.start(t, s.machine, command(t, s.proxyCPU, program, "-db", "-f", s.render(t, "haproxy.cfg", values)))
}

func (s *site) nginx(t *testing.T, program string, with setup) *server {
	proxy := newServer(t, program)
	return proxy.start(t, s.machine, s.nginxCommand(t, s.proxyCPU, program, s.render(t, "nginx.conf", s.settings(t, proxy, with))))
}

func (s *site) nginxCommand(t *testing.T, on cpus, program, config string) *exec.Cmd {
	cmd := command(t, on, program, "-e", "stderr", "-p", s.dir, "-c", config, "-g", "daemon off; pid "+config+".pid;")
	// Workers would outlive a master that was killed.
	cmd.SysProcAttr.Pdeathsig = syscall.SIGTERM
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd
}

func (s *site) traefik(t *testing.T) *server {
	proxy := newServer(t, "traefik")
	return proxy.start(t, s.machine, command(t, s.proxyCPU, "traefik",
		"--global.checkNewVersion=false", "--global.sendAnonymousUsage=false",
		fmt.Sprint("--entryPoints.plain.address=127.0.0.1:", proxy.plain),
		fmt.Sprint("--entryPoints.tls.address=127.0.0.1:", proxy.tls), "--entryPoints.tls.http.tls=true",
		"--providers.file.filename="+s.render(t, "traefik.yaml", s.settings(t, proxy, setup{}))))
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
