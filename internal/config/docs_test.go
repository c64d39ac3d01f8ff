package config

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

func TestManualMatchesTheCode(t *testing.T) {
	var manual []byte
	for _, name := range []string{"configuration", "rollups", "alerts", "caches", "pods"} {
		page, err := os.ReadFile("../../docs/" + name + ".md")
		if err != nil {
			t.Fatal(err)
		}
		manual = append(manual, page...)
	}
	for _, key := range keysOf(reflect.TypeFor[Config](), "") {
		if !strings.Contains(string(manual), "`"+key+"`") {
			t.Errorf("the manual does not describe %s", key)
		}
	}
	for _, name := range regexp.MustCompile(`\$\{(\w+_(?:PASSWORD|TOKEN|SECRET))\}`).FindAllSubmatch(manual, -1) {
		t.Setenv(string(name[1]), secret)
	}
	for _, example := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(manual, -1) {
		mustParse(t, string(example[1]))
	}
}

func keysOf(t reflect.Type, key string) (keys []string) {
	switch {
	case t == reflect.TypeFor[TLS]() && key != ".tls": // its keys are described once
		return append(keysOf(t, ".tls"), key[1:])
	case t.Kind() == reflect.Pointer:
		return keysOf(t.Elem(), key)
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Struct:
		return keysOf(t.Elem(), key+"[]")
	case t.Kind() != reflect.Struct:
		return []string{key[1:]}
	}
	for _, field := range reflect.VisibleFields(t) {
		if name := field.Tag.Get("yaml"); name != "" {
			keys = append(keys, keysOf(field.Type, key+"."+name)...)
		}
	}
	return keys
}

func TestDemoConfigLoads(t *testing.T) {
	if _, err := Load("../../dev/demo.yaml"); err != nil {
		t.Error(err)
	}
}
