package console

import (
	"embed"
	"net/http"
	"path"

	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

//go:embed web
var web embed.FS

// policy lets the page load and ask nothing but this tracker, and makes the browser refuse to parse any string as HTML.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// contentTypes does not depend on the machine's MIME table, since a browser refuses a module of another type.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".svg":  "image/svg+xml",
	"":      "text/plain; charset=utf-8",
}

func servePage(w http.ResponseWriter, _ *http.Request) error { return serveFile(w, "index.html") }

func serveAsset(w http.ResponseWriter, r *http.Request) error {
	return serveFile(w, r.PathValue("folder")+"/"+r.PathValue("file"))
}

func serveFile(w http.ResponseWriter, name string) error {
	content, err := web.ReadFile("web/" + name)
	if err != nil {
		return httpapi.Problemf(http.StatusNotFound, "the console has no such file")
	}
	header := w.Header()
	header.Set("Content-Type", contentTypes[path.Ext(name)])
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Frame-Options", "DENY")
	header.Set("Referrer-Policy", "no-referrer")
	_, _ = w.Write(content) // a client that has gone needs no answer
	return nil
}
