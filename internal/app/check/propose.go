package check

import (
	"cmp"
	"context"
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

// guessMapping reports false for a table that lacks a time or anything like a user.
func guessMapping(name string, d oldtable.Description, serverZone string) (g guess, _ bool) {
	columns, found := d.Guess()
	g = guess{table: name, user: columns.User.Name, time: columns.Time.Name, eventType: columns.Type.Name, userIsNamed: columns.UserIsNamed}
	if g.eventType == "" {
		g.typeValue = typeOf(name)
	}
	if strings.HasPrefix(columns.Time.Type, "date") || columns.Time.Collation != "" {
		g.serverZone = serverZone
	}
	return g, found
}

// numbered cuts a name such as clicks_2026_11 into its stem, and what joins that to the numbers.
var numbered = regexp.MustCompile(`^(.*?[^\d_-])([_-]*)\d[\d_-]*$`)

// typeOf makes click of clicks, and of clicks_2026_11.
func typeOf(table string) string {
	stem := numbered.ReplaceAllString(table, "$1")
	return cmp.Or(strings.TrimSuffix(stem, "s"), stem)
}

// guessMappings looks at the tables that are neither mapped nor ignored.
func (s *server) guessMappings(ctx context.Context, names []string) {
	if len(names) > maxGuesses {
		s.warn("unmapped", "only the first %d of %d unmapped tables were looked at", maxGuesses, len(names)).fix("list those without events under mysql.ignore")
		names = names[:maxGuesses]
	}
	var mappings []oldtable.Mapping
	for _, table := range s.cfg.MySQL.Tables {
		mappings = append(mappings, table.Mapping)
	}
	s.columns = map[string]string{}
	for _, name := range names {
		n := notes{subject: s.Name + "/" + name}
		d, err := oldtable.Inspect(ctx, s.primary.DB, name)
		orIgnore := ""
		if d.MayHoldEvents(mappings) {
			orIgnore = "; if not, list the table under mysql.ignore, or `migrator phase cassandra` is refused"
		}
		switch g, found := guessMapping(name, d, s.primary.zone); {
		case err != nil:
			n.warn("unmapped", "%v", err).fix("if it holds events: %s", s.primary.grant("SELECT", name))
		case !found && orIgnore != "":
			n.warn("unmapped", "it has the columns of a mapped table").fix("if it holds events, map it%s", orIgnore)
		case !found:
			n.ok("unmapped", "it has no columns like a user and a time, so it is left alone")
		case len(d.Key) == 0:
			n.warn("unmapped", "it may hold events, but has no key that tells its rows apart").fix("if it does, add a primary key, or a unique key of NOT NULL columns%s", orIgnore)
		default:
			n.warn("unmapped", "about %d rows are neither served nor copied", d.Rows).showing(append(s.lastTime(ctx, g), g.otherColumns(d))).
				fix("if they are events, take the proposed mapping%s", orIgnore)
			s.guesses = append(s.guesses, g)
			s.columns[name] = g.time + ", and " + g.otherColumns(d)
		}
		s.findings = append(s.findings, n.findings...)
	}
}

// patternFor returns the pattern of a table that differs from another only in the numbers that end its name.
// Otherwise, or if the pattern would take in a table of another kind, it returns the table's name.
func patternFor(cfg *config.Config, servers []*server, table, columns string) string {
	if !numbered.MatchString(table) {
		return table
	}
	pattern := numbered.ReplaceAllString(table, "$1$2*")
	overlaps := func(other string) bool {
		return other != pattern && oldtable.IsPattern(other) && oldtable.Overlap(other, pattern)
	}
	if slices.ContainsFunc(cfg.MySQL.Tables, func(t config.Table) bool { return overlaps(t.Name) }) {
		return table
	}
	alike := map[string]bool{}
	for _, s := range servers {
		for _, name := range s.unmapped {
			if !oldtable.Matches(pattern, name) {
				continue
			}
			wasLookedAt := slices.Index(s.unmapped, name) < maxGuesses
			if numbered.ReplaceAllString(name, "$1$2*") != pattern || (wasLookedAt && s.columns[name] != columns) {
				return table
			}
			alike[name] = true
		}
	}
	if len(alike) < 2 {
		return table
	}
	return pattern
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
			g.table = patternFor(cfg, servers, g.table, s.columns[g.table])
			if len(fits[g]) == 0 {
				guesses = append(guesses, g)
			}
			if !slices.ContainsFunc(fits[g], func(server *yaml.Node) bool { return server.Value == s.Name }) {
				fits[g] = append(fits[g], scalar(s.Name, ""))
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
