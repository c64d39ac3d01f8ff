package events

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"testing"
)

func TestField(t *testing.T) {
	e := mustDecode(t, Fields{}, head+`,"attributes":{"type":"own","a":{"b":"nested","c":{"d":1},"e":"kept","f.g":2},"a.b":"literal","a.e":null,"a-":0,
		"s":"x\"},\\","\n":"odd","n":[17],"int":17,"point":17.0,"exponent":1.7e1,"big":9007199254740993,"huge":1e999999999,"zero":-0.0,
		"yes":true,"no":false,"null":null,"empty":""}}`, Origin{})
	for path, want := range map[string]string{
		"id": "e", "user_id": "u", "type": "own", "time": "",
		"a.b": "literal", "a.c.d": "1", "a.e": "kept", "a.f.g": "2", "a": "", "a.": "", "a.x": "", "s.x": "", "": "",
		"s": `x"},\`, "\n": "odd", "n": "", "int": "17", "point": "17", "exponent": "17", "big": "9007199254740993",
		"huge": "1e999999999", "zero": "0", "yes": "true", "no": "false", "null": "", "empty": "",
	} {
		if got, ok := e.Field(path); got != want || ok != (want != "") {
			t.Errorf("%q: got %q, %v; want %q", path, got, ok, want)
		}
	}
}

func TestFieldSurvivesDamagedText(t *testing.T) {
	const text = `{"a":{"b":"x\\","c":[1e2]},"d":1}`
	for size := range len(text) - len("1}") {
		e := Event{Attributes: StoredAttributes(text[:size])}
		e.Field("a.b")
		if got, ok := e.Field("d"); ok {
			t.Errorf("%s gave %q", text[:size], got)
		}
	}
}

func TestNumberTextIsTheShortestExactDecimal(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		number := pick(r, "", "-") + pick(r, "0", "7", "100", "9007199254740993") + pick(r, "", ".0", ".500", ".001") +
			pick(r, "", fmt.Sprintf("e%d", r.IntN(60)-30), "E+02")
		exact, _ := new(big.Rat).SetString(number)
		places, _ := exact.FloatPrec()
		if got, want := numberText(number), exact.FloatString(places); got != want {
			t.Fatalf("%s: got %s, want %s", number, got, want)
		}
	}
}

func BenchmarkField(b *testing.B) {
	e := mustDecode(b, Fields{}, click, Origin{})
	b.ReportAllocs()
	for b.Loop() {
		e.Field("cost")
	}
}
