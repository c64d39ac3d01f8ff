package httpapi

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Tokens lists the bearer tokens that have each right. Operate includes Monitor, and no other right includes another.
type Tokens struct {
	Write, Read, Operate, Monitor []string
	// Erase lists its tokens by name.
	Erase map[string][]string
}

// Right is what a route asks of its caller.
type Right string

// The rights.
const (
	Anyone     Right = "none"
	MayWrite   Right = "write"
	MayRead    Right = "read"
	MayOperate Right = "operate"
	MayMonitor Right = "monitor"
	MayErase   Right = "erase"
)

// grant holds a token's digest, so that a comparison's time does not depend on the token's length either.
type grant struct {
	digest [sha256.Size]byte
	right  Right
	name   string // of the token, if its right has names
}

func (t *Tokens) grants() (all []grant) {
	if t == nil {
		return nil
	}
	for right, tokens := range map[Right][]string{MayWrite: t.Write, MayRead: t.Read, MayOperate: t.Operate, MayMonitor: slices.Concat(t.Monitor, t.Operate)} {
		for _, token := range tokens {
			all = append(all, grant{sha256.Sum256([]byte(token)), right, ""})
		}
	}
	for name, tokens := range t.Erase {
		for _, token := range tokens {
			all = append(all, grant{sha256.Sum256([]byte(token)), MayErase, name})
		}
	}
	return all
}

// caller is what a request's token says about one right.
type caller struct {
	known, allowed bool
	name           string
}

func (a *api) caller(r *http.Request, needed Right) (c caller) {
	if needed == Anyone {
		return caller{allowed: true}
	}
	if a.Tokens == nil { // an erasure cannot be undone, so no default allows one
		return caller{allowed: needed != MayErase || r.Method == http.MethodGet || r.Method == http.MethodHead}
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return caller{}
	}
	digest := sha256.Sum256([]byte(strings.TrimLeft(token, " ")))
	for _, g := range a.grants {
		if subtle.ConstantTimeCompare(digest[:], g.digest[:]) == 1 {
			c.known = true
			if g.right == needed {
				c.allowed, c.name = true, g.name
			}
		}
	}
	return c
}

type tokenNameKey struct{}

// TokenName returns the name of the token that admitted a request to a Part's route. Only those that may erase have one.
func TokenName(r *http.Request) string {
	name, _ := r.Context().Value(tokenNameKey{}).(string)
	return name
}

// withTokenName lets a Part's handler use TokenName.
func (a *api) withTokenName(route Route) HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		return route.Handle(w, r.WithContext(context.WithValue(r.Context(), tokenNameKey{}, a.caller(r, route.Needs).name)))
	}
}

// authorise refuses a request that lacks a right, with the challenges of RFC 6750.
func (a *api) authorise(w http.ResponseWriter, r *http.Request, needed Right) error {
	switch c := a.caller(r, needed); {
	case c.allowed:
		return nil
	case needed == MayErase && (a.Tokens == nil || len(a.Tokens.Erase) == 0): // no challenge, since no token would meet it
		return Problemf(http.StatusForbidden, "nobody has the erase right on this tracker: add a token under `http.tokens.erase`, or use `tracker erase` and `tracker erasures`")
	case c.known:
		w.Header().Set("WWW-Authenticate", `Bearer error="insufficient_scope", scope="`+string(needed)+`"`)
		return Problemf(http.StatusForbidden, "this token lacks the %s right", needed)
	case r.Header.Get("Authorization") != "":
		w.Header().Set("WWW-Authenticate", `Bearer error="invalid_token"`)
		return Problemf(http.StatusUnauthorized, "the Authorization header is not Bearer and a token that this tracker knows")
	default:
		w.Header().Set("WWW-Authenticate", "Bearer")
		return Problemf(http.StatusUnauthorized, "send a token with the %s right, in the header Authorization: Bearer TOKEN", needed)
	}
}

// guard keeps a page on another site from using the tracker through its visitor's browser.
func (a *api) guard(w http.ResponseWriter, r *http.Request) error {
	header := w.Header()
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	if err := a.crossOrigin.Check(r); err != nil {
		return Problemf(http.StatusForbidden, "a page on another site may not send this request")
	}
	// A site that points its own name at 127.0.0.1 becomes the same origin, and only the Host header reveals that.
	// It can set Forwarded and X-Forwarded-* too, so those prove nothing.
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); ok && local.IP.IsLoopback() {
		if host := (&url.URL{Host: r.Host}).Hostname(); !a.isOurs(host) {
			return Problemf(http.StatusForbidden, "the request is for %q: use localhost, or add that name to http.hosts", host)
		}
	}
	return nil
}

func (a *api) isOurs(host string) bool {
	if ip, err := netip.ParseAddr(host); err == nil && ip.IsLoopback() {
		return true
	}
	same := func(name string) bool {
		return strings.EqualFold(strings.TrimSuffix(host, "."), strings.TrimSuffix(name, "."))
	}
	// A browser always names a host; some health checks do not.
	return host == "" || same("localhost") || slices.ContainsFunc(a.Hosts, same)
}
