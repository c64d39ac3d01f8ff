package access

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// serverName is in the servers' certificate beside 127.0.0.1. It is only ever compared, never dialled.
const serverName = "servers.test"

// writeCertificates makes ca, which signs server and client, and stranger, an authority that nobody trusts.
// It returns the client's settings.
func writeCertificates(t *testing.T, dir string) *tls.Config {
	authority := x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	ca := issue(t, dir, "ca", authority, nil)
	issue(t, dir, "stranger", authority, nil)
	issue(t, dir, "server", x509.Certificate{DNSNames: []string{serverName}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}, ca)
	client := &tls.Config{Certificates: []tls.Certificate{*issue(t, dir, "client", x509.Certificate{}, ca)}, RootCAs: x509.NewCertPool()}
	client.RootCAs.AddCert(ca.Leaf)
	return client
}

// issue writes name.pem and name.key. Without an issuer the certificate signs itself.
func issue(t *testing.T, dir, name string, template x509.Certificate, issuer *tls.Certificate) *tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template.Subject = pkix.Name{CommonName: name}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: &template, PrivateKey: key}
	}
	certificate, err := x509.CreateCertificate(rand.Reader, &template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	must(t, err)
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	path := filepath.Join(dir, name)
	must(t, os.WriteFile(path+".pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o600))
	must(t, os.WriteFile(path+".key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey}), 0o600))
	pair, err := tls.LoadX509KeyPair(path+".pem", path+".key")
	must(t, err)
	return &pair
}
