package config

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// Tokens lists the bearer tokens that have each right. It converts to httpapi.Tokens.
type Tokens struct {
	Write   []string `yaml:"write"`
	Read    []string `yaml:"read"`
	Operate []string `yaml:"operate"`
	Monitor []string `yaml:"monitor"`
}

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
	if h.TLS.check(s); h.TLS != nil {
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
	// Empty variables must not open the API.
	if len(slices.Concat(lists...)) == 0 {
		s.errorf(h.Tokens, "is empty; give a token under write, read, operate or monitor, or remove the section")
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
	if a.Mechanism = strings.ToUpper(a.Mechanism); !slices.Contains(mechanisms, a.Mechanism) {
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

// checkTLS refuses a DSN of the server that may fall back to plaintext, or that contradicts its tls section.
func (v *Server) checkTLS(s *source, setting *string, dsn *mysql.Config) {
	switch {
	case dsn.AllowFallbackToPlaintext:
		s.errorf(setting, "tls=preferred and allowFallbackToPlaintext let anyone on the network turn TLS off; use tls=true or a tls section")
	case v.TLS != nil && dsn.TLSConfig != "" && dsn.TLSConfig != "true":
		s.errorf(setting, "its tls parameter contradicts the server's tls section; remove one of them")
	}
}
