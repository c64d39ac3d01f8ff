package httpapi

import (
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/crossfade/crossfade/repository"
)

type document struct {
	Paths map[string]map[string]struct {
		Summary    string               `json:"summary"`
		Parameters []parameter          `json:"parameters"`
		Security   []map[string][]Right `json:"security"`
	} `json:"paths"`
	Components struct {
		Parameters map[string]parameter `json:"parameters"`
	} `json:"components"`
}

type parameter struct {
	Ref    string `json:"$ref"`
	Name   string `json:"name"`
	In     string `json:"in"`
	Schema struct {
		Maximum int `json:"maximum"`
		Default any `json:"default"`
	} `json:"schema"`
}

func TestOpenAPIMatchesTheServer(t *testing.T) {
	s := newTracker(t, Options{})
	served := s.get(200, "/openapi.json")
	doc := decoded[document](s, served)
	described, actual := map[string]bool{}, map[string]bool{}
	for route, operations := range doc.Paths {
		for method, operation := range operations {
			name := strings.ToUpper(method) + " " + route
			described[name+": "+operation.Summary] = true
			needs := Anyone
			for _, requirement := range operation.Security {
				needs = requirement["token"][0]
			}
			described[name+": right "+string(needs)] = true
			for _, p := range operation.Parameters {
				if p.Ref != "" {
					p = doc.Components.Parameters[path.Base(p.Ref)]
				}
				described[name+": "+p.In+" "+p.Name] = true
			}
		}
	}
	for _, route := range s.routes() {
		name := route.Method + " " + route.Path
		actual[name+": "+route.Summary] = true
		actual[name+": right "+string(route.Needs)] = true
		for _, match := range regexp.MustCompile(`\{(\w+)\}`).FindAllStringSubmatch(route.Path, -1) {
			actual[name+": path "+match[1]] = true
			for key := range pageParameters {
				actual[name+": query "+key] = true
			}
		}
	}
	if diff := cmp.Diff(actual, described); diff != "" {
		t.Errorf("-server +openapi.json:\n%s", diff)
	}
	if limit := doc.Components.Parameters["limit"].Schema; limit.Maximum != repository.MaxLimit || limit.Default != float64(repository.DefaultLimit) {
		t.Errorf("limit is described as %+v", limit)
	}
	s.contains(served, fmt.Sprintf("over %d MiB after decompression, or over %d events", maxBodyBytes>>20, maxEvents))
	for _, ref := range regexp.MustCompile(`"#/components/\w+/(\w+)"`).FindAllStringSubmatch(served.body, -1) {
		s.contains(served, fmt.Sprintf("%q: {", ref[1]))
	}
}

func TestManualNamesEveryRouteAndParameter(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/api.md")
	if err != nil {
		t.Fatal(err)
	}
	names := slices.Collect(maps.Keys(pageParameters))
	for _, route := range newAPI(Options{}).routes() {
		names = append(names, route.Method+" "+route.Path)
	}
	for _, name := range names {
		if !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("docs/api.md does not name %s", name)
		}
	}
}
