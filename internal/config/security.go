package config

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
)

// TLS encrypts a connection and checks who is at its other end. The files are PEM. They are read only when they are
// needed, so that a command can run without the keys of the others.
type TLS struct {
	// CAFile holds the authorities that may sign the other end's certificate.
	CAFile string `yaml:"ca_file"`
	// CertFile and KeyFile are our own certificate and its key.
	CertFile string `yaml:"cert_file"`
	KeyFile  string `yaml:"key_file"`
	// ServerName is the name that a server's certificate must have, in place of the host that is dialled.
	ServerName string `yaml:"server_name"`
}

const tlsForm = "must be a section: write tls: {} to trust the system's authorities, tls: {ca_file: FILE} for your own, or leave it out"

func (t *TLS) check(s *source) {
	if t == nil {
		return
	}
	for _, file := range []*string{&t.CAFile, &t.CertFile, &t.KeyFile} {
		// The error from opening it would quote the key.
		if strings.Contains(*file, "\n") || strings.Contains(*file, "-----BEGIN") {
			s.errorf(file, "must be a file's path, not its content")
		} else if *file != "" {
			*file = s.path(*file)
		}
	}
	if (t.CertFile == "") != (t.KeyFile == "") {
		s.errorf(t, "needs cert_file and key_file together")
	}
	if t.ServerName != "" && !isHost(t.ServerName) {
		s.errorf(&t.ServerName, "must be a host name or an IP address, with no scheme, port or wildcard")
	}
}

// Client returns the settings for dialling a server, whose certificate they always check. They are nil if t is.
func (t *TLS) Client() (*tls.Config, error) {
	if t == nil {
		return nil, nil
	}
	settings := &tls.Config{ServerName: t.ServerName}
	if t.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(t.CertFile, t.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("tls.cert_file and key_file: %w", err)
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	if t.CAFile != "" {
		text, err := os.ReadFile(t.CAFile)
		if err != nil {
			return nil, fmt.Errorf("tls.ca_file: %w", err)
		}
		settings.RootCAs = x509.NewCertPool()
		if !settings.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("tls.ca_file: %s holds no certificate in PEM form", t.CAFile)
		}
	}
	return settings, nil
}

// Server returns the settings for listening. With a CAFile, clients need a certificate. They are nil if t is.
func (t *TLS) Server() (*tls.Config, error) {
	settings, err := t.Client()
	if settings != nil && t.CAFile != "" {
		settings.ClientCAs = settings.RootCAs
		settings.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return settings, err
}

// Tokens lists the bearer tokens that have each right. It converts to httpapi.Tokens.
type Tokens struct {
	Write   []string `yaml:"write"`
	Read    []string `yaml:"read"`
	Operate []string `yaml:"operate"`
	Monitor []string `yaml:"monitor"`
	// Erase has names, so that the history can say who erased.
	Erase NamedTokens `yaml:"erase"`
}

// NamedTokens lists tokens by the name of their holder.
type NamedTokens = map[string][]string

const namedTokensForm = `must give each token a name for the history, such as {privacy-desk: "${ERASE_TOKEN}"}`

// tokenNameForm is shorter than a token, so that a token in its place is never shown.
var tokenNameForm = nameForm(31)

// SASL is an account on Kafka.
type SASL struct {
	// Mechanism is Plain, ScramSHA256 or ScramSHA512.
	Mechanism string `yaml:"mechanism"`
	Username  string `yaml:"username"`
	Password  string `yaml:"password"`
}

// The SASL mechanisms.
const (
	Plain       = "PLAIN"
	ScramSHA256 = "SCRAM-SHA-256"
	ScramSHA512 = "SCRAM-SHA-512"
)

// tokenForm has the characters of RFC 6750.
var tokenForm = form{
	regexp.MustCompile(`^[\w.~+/=-]{32,512}$`),
	"32 to 512 ASCII letters, digits and characters out of -._~+/=; `openssl rand -hex 32` makes a token",
}

func (h *HTTP) checkAccess(s *source) {
	h.TLS.check(s)
	if h.TLS != nil {
		if h.TLS.CertFile == "" && h.TLS.KeyFile == "" {
			s.errorf(h.TLS, "needs cert_file and key_file")
		}
		if h.TLS.ServerName != "" {
			s.errorf(&h.TLS.ServerName, "is only for connections that Crossfade dials; remove it")
		}
	}
	if h.Tokens == nil {
		return
	}
	lists := [][]string{h.Tokens.Write, h.Tokens.Read, h.Tokens.Operate, h.Tokens.Monitor}
	seen := seenValues{}
	for _, name := range slices.Sorted(maps.Keys(h.Tokens.Erase)) {
		tokens := h.Tokens.Erase[name]
		if !tokenNameForm.pattern.MatchString(name) {
			s.errorf(&h.Tokens.Erase, "each key is a token's name, which must be %s", tokenNameForm.description)
		}
		for i := range tokens {
			s.unique(seen, &tokens[i], tokens[i])
		}
		lists = append(lists, tokens)
	}
	// A section whose variables are all empty is refused, so that the mistake cannot go unnoticed.
	if len(slices.Concat(lists...)) == 0 {
		s.errorf(h.Tokens, "is empty; give a token under write, read, operate, monitor or erase, or remove the section")
	}
	for _, tokens := range lists {
		for i := range tokens {
			s.match(&tokens[i], tokenForm)
		}
	}
}

// OnLoopback reports whether only this machine can reach the API.
func (h *HTTP) OnLoopback() bool {
	host, _, _ := splitAddress(h.Listen)
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

func (a *SASL) check(s *source) {
	if a == nil {
		return
	}
	mechanisms := []string{Plain, ScramSHA256, ScramSHA512}
	a.Mechanism = strings.ToUpper(a.Mechanism)
	if !slices.Contains(mechanisms, a.Mechanism) {
		s.errorf(&a.Mechanism, "must be one of %s", strings.Join(mechanisms, ", "))
	}
	s.account(&a.Username, &a.Password)
}

// account reports a user name or a password that is missing.
func (s *source) account(username, password *string) {
	for _, setting := range []*string{username, password} {
		if *setting == "" {
			s.errorf(setting, "is missing")
		}
	}
}
