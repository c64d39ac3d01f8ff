package httpapi

import (
	_ "embed"
	"fmt"
	"maps"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Part is a feature's share of the API. Its routes get the same guard, tokens, errors and metrics as all others.
type Part struct {
	Routes []Route
	// OpenAPI is a JSON object whose paths and components are added to /openapi.json.
	OpenAPI []byte
}

// Route is one operation. In Path, "{name}" matches one segment, which the request's PathValue then returns.
type Route struct {
	Method, Path, Summary string
	Needs                 Right
	Handle                HandlerFunc
}

// HandlerFunc either answers, or returns an error without having written anything.
type HandlerFunc func(http.ResponseWriter, *http.Request) error

//go:embed openapi.json
var openAPI []byte

type members = map[string]jsontext.Value

type description struct {
	Rest       members            `json:",embed"`
	Paths      members            `json:"paths"`
	Components map[string]members `json:"components"`
}

// describe panics on a part that is not valid JSON, since parts are compiled in.
func describe(parts []Part) HandlerFunc {
	parse := func(text []byte) (d description) {
		if err := json.Unmarshal(text, &d); err != nil {
			panic(fmt.Errorf("OpenAPI description: %w", err))
		}
		return d
	}
	whole := parse(openAPI)
	for _, part := range parts {
		added := parse(part.OpenAPI)
		maps.Copy(whole.Paths, added.Paths)
		for kind, components := range added.Components {
			maps.Copy(whole.Components[kind], components)
		}
	}
	body, _ := json.Marshal(whole, json.Deterministic(true), jsontext.WithIndent("  ")) // it was JSON a moment ago
	return func(w http.ResponseWriter, _ *http.Request) error {
		send(w, http.StatusOK, jsonType, body)
		return nil
	}
}
