//go:build linux

package openapi

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func init() {
	for _, text := range []string{"application/x-ndjson", "text/html", "text/css", "text/javascript", "image/svg+xml"} {
		openapi3filter.RegisterBodyDecoder(text, openapi3filter.PlainBodyDecoder)
	}
}

var must = testenv.Must

// token returns the token that has just this right.
func token(right string) string { return strings.Repeat(right, 8) }

// api is a running tracker, and the description that it serves.
type api struct {
	url      string
	document *openapi3.T
}

func describe(t *testing.T, tracker *rig.Tracker) api {
	t.Helper()
	document, err := openapi3.NewLoader().LoadFromData(tracker.Get("/openapi.json").Body)
	must(t, err)
	must(t, document.Validate(t.Context(), openapi3.EnableSchemaFormatValidation()))
	for _, schema := range document.Components.Schemas {
		closeObjects(schema)
	}
	return api{tracker.URL(), document}
}

// closeObjects makes a member that is not described a mismatch, which JSON Schema by itself would let pass.
func closeObjects(ref *openapi3.SchemaRef) {
	if ref == nil || ref.Ref != "" {
		return
	}
	schema := ref.Value
	if len(schema.Properties) > 0 && schema.AdditionalProperties == (openapi3.AdditionalProperties{}) {
		schema.AdditionalProperties.Has = new(false)
	}
	closeObjects(schema.Items)
	for _, property := range schema.Properties {
		closeObjects(property)
	}
}

// request is one call of an operation. Its methods return changed copies.
type request struct {
	url    string
	route  *routers.Route
	values map[string]string // of the parameters in the path and the query
	header http.Header
	body   string
}

// operations returns a plain, right request for each, with those that store first and those that remove last.
func (a api) operations() (all []request) {
	for _, method := range []string{"PUT", "POST", "PATCH", "GET", "DELETE"} {
		for _, path := range slices.Sorted(maps.Keys(a.document.Paths.Map())) {
			if a.document.Paths.Value(path).GetOperation(method) != nil {
				all = append(all, a.operation(method, path))
			}
		}
	}
	return all
}

func (a api) operation(method, path string) request {
	item := a.document.Paths.Value(path)
	route := &routers.Route{Spec: a.document, Path: path, PathItem: item, Method: method, Operation: item.GetOperation(method)}
	r := request{url: a.url, route: route, values: map[string]string{}, header: http.Header{}}
	for _, parameter := range r.parameters() {
		if parameter.Required {
			r.values[parameter.Name] = sample(path, parameter)
		}
	}
	if right := r.right(); right != "" {
		r.header.Set("Authorization", "Bearer "+token(right))
	}
	if body := route.Operation.RequestBody; body != nil {
		example, _ := json.Marshal(body.Value.Content.Get("application/json").Example) // it came from JSON
		r = r.withBody(string(example)).withHeader("Content-Type", "application/json")
	}
	return r
}

func (r request) String() string { return r.route.Method + " " + r.route.Path }

func (r request) parameters() (all []*openapi3.Parameter) {
	for _, parameter := range slices.Concat(r.route.PathItem.Parameters, r.route.Operation.Parameters) {
		all = append(all, parameter.Value)
	}
	return all
}

func (r request) right() string {
	if security := r.route.Operation.Security; security != nil && len(*security) > 0 {
		return (*security)[0]["token"][0]
	}
	return ""
}

func (r request) with(name, value string) request {
	r.values = maps.Clone(r.values)
	r.values[name] = value
	return r
}

func (r request) withHeader(name, value string) request {
	r.header = r.header.Clone()
	r.header.Set(name, value)
	return r
}

func (r request) withBody(body string) request {
	r.body = body
	return r
}

func (r request) input(t *testing.T) *openapi3filter.RequestValidationInput {
	path, query := r.route.Path, url.Values{}
	for name, value := range r.values {
		if strings.Contains(path, "{"+name+"}") {
			path = strings.Replace(path, "{"+name+"}", url.PathEscape(value), 1)
		} else {
			query.Set(name, value)
		}
	}
	built, err := http.NewRequestWithContext(t.Context(), r.route.Method, strings.TrimSuffix(r.url+path+"?"+query.Encode(), "?"), strings.NewReader(r.body))
	must(t, err)
	built.Header, built.Host = r.header.Clone(), r.header.Get("Host")
	options := &openapi3filter.Options{IncludeResponseStatus: true, SkipSettingDefaults: true, AuthenticationFunc: openapi3filter.NoopAuthenticationFunc}
	return &openapi3filter.RequestValidationInput{Request: built, PathParams: r.values, Route: r.route, Options: options}
}

// invalid returns why the description does not allow the request.
func (r request) invalid(t *testing.T) error {
	return openapi3filter.ValidateRequest(t.Context(), r.input(t))
}

type answer struct {
	t      *testing.T
	to     string
	status int
	body   []byte
}

// send fails the test unless the answer's status, headers and body are as described.
func (r request) send(t *testing.T) answer {
	t.Helper()
	input := r.input(t)
	response, err := (&http.Client{Timeout: testenv.Timeout}).Do(input.Request)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	a := answer{t, r.route.Method + " " + input.Request.URL.RequestURI(), response.StatusCode, body}
	if err := openapi3filter.ValidateResponse(t.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input, Status: a.status, Header: response.Header, Body: io.NopCloser(bytes.NewReader(body)), Options: input.Options,
	}); err != nil {
		t.Errorf("%s: the answer %d %.400s is not as described: %.1000s", a.to, a.status, body, err)
	}
	if kind := response.Header.Get("Content-Type"); a.status >= 400 && kind != "application/problem+json" {
		t.Errorf("%s: the error %d is %s", a.to, a.status, kind)
	}
	return a
}

// settle sends the request again after a 503, which a busy machine can cause at any time.
func (r request) settle(t *testing.T) (a answer) {
	t.Helper()
	testenv.Await(t, "another answer than 503 to "+r.String(), func() bool {
		a = r.send(t)
		return a.status != http.StatusServiceUnavailable
	})
	return a
}

func (a answer) is(statuses ...int) answer {
	a.t.Helper()
	if !slices.Contains(statuses, a.status) {
		a.t.Errorf("%s: want %d, got %d %.400s", a.to, statuses, a.status, a.body)
	}
	return a
}
