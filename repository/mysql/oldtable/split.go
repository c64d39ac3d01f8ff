package oldtable

import (
	"bytes"
	"cmp"
	"context"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
)

const (
	maxParts = 1024
	// maxSkipped bounds the rows that are skipped to cut a piece whose keys have no middle.
	maxSkipped = 200_000
)

// piece is a range of rows, both of whose ends are rows that exist.
type piece struct {
	first, last position
	rows        int64 // the server's estimate
	whole       bool  // it cannot be cut
}

// Split keeps halving the largest piece of the key's range. Each half shrinks to the rows that it holds, so gaps cost
// one step, and a step takes a few lookups in the index. The first and last span are open-ended.
func (t *Table) Split(ctx context.Context, parts int) ([]driver.Span, error) {
	parts = max(1, min(parts, maxParts))
	return use(ctx, t, t.scans, func(l *layout) ([]driver.Span, error) {
		pieces, err := l.pieces(ctx, parts)
		if err != nil {
			return nil, err
		}
		var left, rows int64
		for _, p := range pieces {
			left += p.rows
		}
		var spans []driver.Span
		b := bounds{Order: l.key.order.signature()}
		for _, p := range pieces {
			// A piece starts a new span if most of it lies beyond the present one's share.
			if open := int64(parts - len(spans)); rows > 0 && open > 1 && rows+p.rows/2 >= left/open {
				b.Before = p.first
				spans = append(spans, l.span(b, rows))
				b.From, b.Before = p.first, nil
				left -= rows
				rows = 0
			}
			rows += p.rows
		}
		return append(spans, l.span(b, rows)), nil
	})
}

// pieces returns several for each part, so that the parts can be evened out.
func (l *layout) pieces(ctx context.Context, parts int) ([]piece, error) {
	first, err := l.seekKey(ctx, l.key.order, always, 0)
	if err != nil || first == nil {
		return nil, err
	}
	all, err := l.pieceFrom(ctx, first, always)
	if err != nil {
		return nil, err
	}
	pieces := []piece{all}
	for step := 0; parts > 1 && step < 3*parts+16; step++ {
		i := -1
		for j, p := range pieces {
			if !p.whole && (i < 0 || p.rows > pieces[i].rows) {
				i = j
			}
		}
		if i < 0 {
			break
		}
		halves, err := l.halve(ctx, pieces[i])
		if err != nil {
			return nil, err
		}
		pieces = slices.Replace(pieces, i, i+1, halves...)
	}
	return pieces, nil
}

func (l *layout) seekKey(ctx context.Context, o order, condition string, skip int64) (position, error) {
	return o.seek(ctx, l.db, l.through(l.key.Name), condition, skip)
}

// pieceFrom returns the piece that starts at first and ends with the last row to meet a condition.
func (l *layout) pieceFrom(ctx context.Context, first position, condition string) (piece, error) {
	key := l.key.order
	last, err := l.seekKey(ctx, key.reversed(), allOf(key.from(first), condition), 0)
	if err != nil || last == nil || last.equal(first) {
		return piece{first: first, last: first, rows: 1, whole: true}, err
	}
	// Under FORCE INDEX, MySQL does not estimate.
	plan, err := firstRecord(ctx, l.db, "EXPLAIN "+l.planFormat()+"SELECT 1 FROM "+l.table+" USE INDEX ("+mysql.QuoteName(l.key.Name)+") WHERE "+allOf(key.from(first), key.through(last)))
	return piece{first: first, last: last, rows: max(2, plan.number("rows"))}, err
}

func (s *structure) planFormat() string {
	if s.mariaDB {
		return ""
	}
	return "FORMAT=TRADITIONAL " // explain_format may be set otherwise
}

func (l *layout) halve(ctx context.Context, p piece) (_ []piece, err error) {
	key := l.key.order
	inside := allOf(key.after(p.first), key.through(p.last))
	var cut position
	if middle := key.middle(p.first, p.last); middle != nil {
		cut, err = l.seekKey(ctx, key, allOf(inside, key.from(middle)), 0)
	}
	if err == nil && cut == nil {
		cut, err = l.seekKey(ctx, key, inside, min(p.rows/2-1, maxSkipped))
	}
	if err != nil || cut == nil {
		p.whole = true
		return []piece{p}, err
	}
	lower, lowerErr := l.pieceFrom(ctx, p.first, key.before(cut))
	upper, upperErr := l.pieceFrom(ctx, cut, key.through(p.last))
	return []piece{lower, upper}, cmp.Or(lowerErr, upperErr)
}

// middle guesses at a position halfway between two, or returns nil. A bad guess only makes the spans uneven.
func (o order) middle(first, last position) position {
	for i, p := range o {
		low, high := first[i], last[i]
		if bytes.Equal(low, high) {
			continue
		}
		if p.descending {
			low, high = high, low
		}
		if value := p.middle(low, high); value != "" && p.accepts(value) {
			return append(slices.Clone(first[:i]), []byte(value))
		}
		break
	}
	return nil
}

func (c *column) middle(low, high []byte) string {
	switch {
	case c.kind.isNumber() || c.kind == kindChoice:
		a, aOK := new(big.Rat).SetString(string(low))
		b, bOK := new(big.Rat).SetString(string(high))
		if !aOK || !bOK {
			return ""
		}
		a.Quo(a.Add(a, b), big.NewRat(2, 1))
		if c.kind == kindInteger || c.kind == kindChoice {
			return a.FloatString(0)
		}
		return a.FloatString(10)
	case c.kind.isDate():
		a, _ := parseWall(low)
		b, _ := parseWall(high)
		if c.kind == kindTimestamp && a.Unix() < 1 {
			a = time.Unix(1, 0)
		}
		return time.Unix((a.Unix()+b.Unix()+1)/2, 0).UTC().Format(time.DateTime[:min(len(high), len(time.DateTime))])
	case c.kind == kindDuration:
		return ""
	}
	at := 0
	for at < len(low) && at < len(high) && low[at] == high[at] {
		at++
	}
	if at == len(high) {
		return ""
	}
	var lowByte byte
	if at < len(low) {
		lowByte = low[at]
	}
	if c.kind == kindBinary {
		return string(append(bytes.Clone(high[:at]), byte((int(lowByte)+int(high[at])+1)/2)))
	}
	return middleText(string(high), at, lowByte)
}

// middleText replaces the character at which two texts first differ. It keeps to ASCII letters and digits, which nearly
// every collation sorts alike, and keeps the shape of the rest, which a UUID needs.
func middleText(high string, at int, low byte) string {
	const alphabet = "0123456789abcdefghijklmnopqrstuvwxyz"
	place := func(b byte) int { return strings.Index(alphabet, strings.ToLower(string(rune(b)))) }
	if place(high[at]) <= place(low) || strings.ContainsFunc(high, func(r rune) bool { return r == 0 || r > '~' }) {
		return ""
	}
	letter := string(alphabet[(place(low)+place(high[at])+1)/2])
	if 'A' <= high[at] && high[at] <= 'Z' {
		letter = strings.ToUpper(letter)
	}
	return high[:at] + letter + strings.Map(func(r rune) rune {
		if place(byte(r)) >= 0 {
			return '0'
		}
		return r
	}, high[at+1:])
}
