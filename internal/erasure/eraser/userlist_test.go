package eraser

import (
	"cmp"
	"strings"
	"testing"
)

func TestReadUsers(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeffUser ID\r\n007\r\n\r\n,,\r\n auth0|b ,,\r\n": "007/auth0|b/",
		"a\rb\r":                         "a/b/",
		"\xff\xfea\x00\r\x00\n\x00b\x00": "a/b/",
		`"a, ""b"""` + "\nuser_id":       `a, "b"/user_id/`,
		"a\nb,c":                         "line 2: ",
		"a;b":                            "several columns",
		"a\tb":                           "several columns",
		`"a","b"`:                        "several columns",
		`["a"]`:                          "several columns",
		"1.23457E+17":                    "rounded",
		"a\x00\n\x00":                    "control characters",
		"caf\xe9":                        "UTF-8",
		strings.Repeat("a", 100_000):     "too long",
	} {
		var users, failure string
		for user, err := range ReadUsers(strings.NewReader(text)) {
			if users += user + "/"; err != nil {
				failure = err.Error()
			}
		}
		if users != want && !strings.Contains(failure, want) {
			t.Errorf("%.40q gave %q, want %q", text, cmp.Or(failure, users), want)
		}
	}
}

func TestRedact(t *testing.T) {
	got := redact("ticket 4711 for 7 7, from <Ann@Example.com>", []string{"7", "ann@example.com"})
	if want := "ticket 4711 for *** ***, from <***>"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
