package httpapi

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// guard keeps a page on another site from using the tracker through its visitor's browser.
func (a *api) guard(w http.ResponseWriter, r *http.Request) error {
	header := w.Header()
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	if err := a.crossOrigin.Check(r); err != nil {
		return Problemf(http.StatusForbidden, "a page on another site may not send this request")
	}
	// A site that points its own name at 127.0.0.1 becomes the same origin, and only Host gives it away.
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
