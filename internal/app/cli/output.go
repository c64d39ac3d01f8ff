package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"
)

func printJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// report prints a command's result as one JSON object, or else has text print it for people.
func report[T any](a *App, result T, text func()) error {
	if !a.json {
		text()
		return nil
	}
	a.reported = true
	return printJSON(a.Out, result)
}

// say prints a line for people. With --json it goes to standard error, where it leaves the object alone.
func (a *App) say(text string, args ...any) {
	w := a.Out
	if a.json {
		w = a.Err
	}
	fmt.Fprintf(w, text+"\n", args...)
}

// columns prints rows of tab-separated cells.
func (a *App) columns(rows func(row func(format string, args ...any))) {
	out := tabwriter.NewWriter(a.Out, 0, 0, 2, ' ', 0)
	rows(func(format string, args ...any) { fmt.Fprintf(out, format+"\n", args...) })
	_ = out.Flush()
}

// sayColumns prints a table under headings that commas separate.
func (a *App) sayColumns(headings string, rows [][]string) {
	a.columns(func(row func(string, ...any)) {
		row("%s", strings.ReplaceAll(headings, ",", "\t"))
		for _, cells := range rows {
			for i := range cells {
				cells[i] = printable(cells[i])
			}
			row("%s", strings.Join(cells, "\t"))
		}
	})
}

// printable escapes what a terminal would obey instead of showing.
func printable(text string) string {
	hidden := func(r rune) bool { return !unicode.IsGraphic(r) || r == utf8.RuneError }
	if !strings.ContainsFunc(text, hidden) {
		return text
	}
	var escaped strings.Builder
	for _, r := range text {
		if hidden(r) {
			escaped.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}
