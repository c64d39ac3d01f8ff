package check

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// maxGuesses bounds the unmapped tables that are looked at on one server.
const maxGuesses = 200

// guess is a mapping that a table's columns suggest.
type guess struct {
	table, user, time, eventType string
	typeValue                    string // set if no column is named like a type
	userIsNamed                  bool
	// serverZone is set if the time column holds no zone.
	serverZone string
}

// Names that suggest a column's part, the likeliest first.
var (
	userNames = patterns(`^(user|visitor|customer|member|account)_?(id|key|uuid)?$`, `^(uid|vid|cookie|buyer|player|subscriber|person|client|anonymous|device)_?(id|key|uuid)?$`,
		`(user|visitor|customer)_?id$`, `^session_?id$`)
	timeNames = patterns(`^(event_?time|time|timestamp|ts|at)$`, `creat|occur|insert`, `(^|_)(time|timestamp|ts|date|at|on)$`)
	typeNames = patterns(`^(event_?)?type$`, `^(event|event_?name|kind|action)$`)

	notEventTime = regexp.MustCompile(`(?i)updat|modif|delet|expir`)
)

func patterns(expressions ...string) (compiled []*regexp.Regexp) {
	for _, expression := range expressions {
		compiled = append(compiled, regexp.MustCompile("(?i)"+expression))
	}
	return compiled
}

func named(columns []oldtable.Column, names []*regexp.Regexp) (oldtable.Column, bool) {
	for _, name := range names {
		if i := slices.IndexFunc(columns, func(c oldtable.Column) bool { return name.MatchString(c.Name) }); i >= 0 {
			return columns[i], true
		}
	}
	return oldtable.Column{}, false
}

func ofType(columns []oldtable.Column, types ...string) []oldtable.Column {
	return slices.DeleteFunc(slices.Clone(columns), func(c oldtable.Column) bool {
		kind, _, _ := strings.Cut(c.Type, "(")
		return c.AutoIncrement || !slices.ContainsFunc(types, func(part string) bool { return strings.Contains(kind, part) })
	})
}

// guessMapping reports false for a table that lacks a time or anything like a user.
func guessMapping(name string, d oldtable.Description, serverZone string) (g guess, _ bool) {
	columns := slices.DeleteFunc(slices.Clone(d.Columns), func(c oldtable.Column) bool { return notEventTime.MatchString(c.Name) })
	dates := slices.Concat(ofType(columns, "datetime", "timestamp"), ofType(columns, "date"))
	when, found := named(dates, timeNames)
	if !found && len(dates) > 0 {
		when = dates[0]
	} else if !found {
		if when, found = named(ofType(columns, "int", "decimal", "double", "char"), timeNames); !found {
			return g, false
		}
	}
	others := slices.DeleteFunc(ofType(columns, "int", "char", "binary", "text", "uuid", "enum"), func(c oldtable.Column) bool { return c == when })
	eventType, _ := named(others, typeNames)
	others = slices.DeleteFunc(others, func(c oldtable.Column) bool { return c == eventType || slices.Equal(d.Key, []string{c.Name}) })
	if len(others) == 0 {
		return g, false
	}
	user, found := named(others, userNames)
	if !found {
		user = others[max(0, slices.IndexFunc(others, func(c oldtable.Column) bool {
			return slices.ContainsFunc(d.Indexes, func(index oldtable.Index) bool { return index.Columns[0] == c.Name })
		}))]
	}
	g = guess{table: name, user: user.Name, time: when.Name, eventType: eventType.Name, userIsNamed: found}
	if g.eventType == "" {
		g.typeValue = cmp.Or(strings.TrimSuffix(name, "s"), name)
	}
	if strings.HasPrefix(when.Type, "date") || when.Collation != "" {
		g.serverZone = serverZone
	}
	return g, true
}

func (s *server) guessMappings(ctx context.Context, stored map[string]storedTable) {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(stored)), func(name string) bool { return strings.HasPrefix(name, "crossfade_") })
	if len(names) > maxGuesses {
		s.warn("unmapped", "only the first %d of %d unmapped tables were looked at", maxGuesses, len(names)).fix("use an account that sees only the tables with events")
		names = names[:maxGuesses]
	}
	for _, name := range names {
		n := notes{subject: s.Name + "/" + name}
		d, err := oldtable.Inspect(ctx, s.primary.DB, name)
		switch g, found := guessMapping(name, d, s.primary.zone); {
		case err != nil:
			n.warn("unmapped", "%v", err).fix("if it holds events: %s", s.primary.grant("SELECT", name))
		case !found:
			n.ok("unmapped", "it has no columns like a user and a time, so it is left alone")
		case len(d.Key) == 0:
			n.warn("unmapped", "it may hold events, but has no key that tells its rows apart").fix("add a primary key, or a unique key of NOT NULL columns")
		default:
			n.warn("unmapped", "about %d rows are neither served nor copied", d.Rows).showing(append(s.lastTime(ctx, g), g.otherColumns(d))).fix("if they are events, take the proposed mapping")
			s.guesses = append(s.guesses, g)
		}
		s.findings = append(s.findings, n.findings...)
	}
}

// otherColumns gives only names: nobody has said that the table holds events, and it may hold secrets.
func (g guess) otherColumns(d oldtable.Description) string {
	var names []string
	for _, c := range d.Columns {
		if c.Name != g.time {
			names = append(names, c.Name)
		}
	}
	return "the other columns are " + strings.Join(names, ", ")
}

// lastTime shows what a guess makes of the last row's time, and nothing else of that row.
func (s *server) lastTime(ctx context.Context, g guess) []string {
	table, err := s.open(oldtable.Mapping{Name: g.table, UserID: g.user, Time: g.time, Type: g.eventType, TypeValue: g.typeValue})
	if err != nil {
		return []string{err.Error()}
	}
	page, err := table.Sample(ctx, 1)
	switch {
	case err != nil:
		return []string{err.Error()}
	case len(page.Entries) > 0:
		return []string{"the last row's " + g.time + " reads as " + time.UnixMicro(page.Entries[0].Key.Time).UTC().Format(time.RFC3339Nano)}
	case len(page.Rejected) > 0: // the row's name and the cause are not shown, since they quote its cells
		return []string{"the last row would not be an event; once the table is mapped, the check says why"}
	}
	return nil
}

// proposal returns the guesses as YAML, each once for all the servers that it fits.
func proposal(cfg *config.Config, servers []*server) (string, error) {
	var guesses []guess
	fits := map[guess][]*yaml.Node{}
	for _, s := range servers {
		for _, g := range s.guesses {
			fits[g] = append(fits[g], scalar(s.Name, ""))
			if len(fits[g]) == 1 {
				guesses = append(guesses, g)
			}
		}
	}
	if len(guesses) == 0 {
		return "", nil
	}
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, g := range guesses {
		mapping := g.node()
		if len(fits[g]) < len(servers) {
			mapping.Content = append(mapping.Content, scalar("servers", ""), &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle, Content: fits[g]})
		}
		list.Content = append(list.Content, mapping)
	}
	encoded, err := yaml.Marshal(list)
	text := ""
	if len(cfg.MySQL.Tables) == 0 {
		text = "  tables:\n"
	}
	for line := range strings.Lines(string(encoded)) {
		text += "    " + line
	}
	return text, err
}

func (g guess) node() *yaml.Node {
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	set := func(key, value, comment string) {
		mapping.Content = append(mapping.Content, scalar(key, ""), scalar(value, comment))
	}
	set("name", g.table, "")
	if g.userIsNamed {
		set("user_id", g.user, "guess: by its name")
	} else {
		set("user_id", g.user, "guess, and a weak one: no column is named like a user")
	}
	set("time", g.time, "guess: by its type and name")
	if g.eventType != "" {
		set("type", g.eventType, "guess: by its name")
	} else {
		set("type_value", g.typeValue, "guess: from the table's name")
	}
	if g.serverZone != "" {
		set("timezone", "UTC", "guess: the column holds no zone, and the server's is "+g.serverZone)
	}
	return mapping
}

// scalar returns a text that the config reads back as it is.
func scalar(value, comment string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: strings.ReplaceAll(value, "${", "$${"), LineComment: comment}
}
