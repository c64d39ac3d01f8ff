package oldtable

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // for machines that have no zone files
	"unicode/utf8"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/mysql"
)

// Mapping says how a table's rows become events. Columns may be named in any letter case.
type Mapping struct {
	// Name is the table, in the database that the connection has selected.
	Name string
	// UserID and Time name the columns of those fields, and are required.
	UserID, Time string
	// Type names the column that holds the event's type. TypeValue is instead the type of every row.
	Type, TypeValue string
	// ID names the column that holds the event's id. Without one, the id is server/table/primary key.
	ID string
	// Timezone is the IANA zone of dates and times that were stored without one. It defaults to UTC.
	Timezone string
	// Columns lists the attributes. By default they are all columns but those named above and in Exclude.
	Columns, Exclude []string
	// Rename gives attributes other names than their columns have.
	Rename map[string]string
	// Where is an SQL condition that rows must meet. It is sent as it is, so it must come from a trusted source.
	Where string
	// Follow names the increasing column that Tail goes by. It defaults to the auto-increment column.
	Follow string
}

// SettingError is a mistake in a Mapping, or a way in which it does not fit the table.
type SettingError struct {
	Setting string // as the config file spells it, such as user_id
	Problem string
}

func (e *SettingError) Error() string { return e.Setting + ": " + e.Problem }

func settingErrorf(setting, format string, args ...any) error {
	return &SettingError{setting, fmt.Sprintf(format, args...)}
}

// Check returns the first mistake that shows without looking at the table, as a *SettingError.
func (m Mapping) Check() error {
	_, zoneErr := m.zone()
	switch {
	case m.Name == "":
		return settingErrorf("name", "is missing")
	case utf8.RuneCountInString(m.Name) > maxNameLength:
		return settingErrorf("name", "must be a table's name, which has up to %d characters", maxNameLength)
	case m.UserID == "":
		return settingErrorf("user_id", "is missing; name the column that holds the user")
	case m.Time == "":
		return settingErrorf("time", "is missing; name the column that holds the event's time")
	case m.Type != "" && m.TypeValue != "":
		return settingErrorf("type_value", "cannot be given with type: the type is either in a column or the same for all rows")
	case len(m.TypeValue) > events.MaxTypeBytes:
		return settingErrorf("type_value", "must take up to %d bytes", events.MaxTypeBytes)
	case zoneErr != nil:
		return settingErrorf("timezone", "must be a zone's name, such as Europe/Paris or UTC")
	case len(m.Columns) > 0 && len(m.Exclude) > 0:
		return settingErrorf("exclude", "cannot be given with columns: list either what to keep or what to leave out")
	case slices.Contains(slices.Collect(maps.Values(m.Rename)), ""):
		return settingErrorf("rename", "must give each column a new name, as in {cid: campaign_id}")
	}
	return nil
}

const maxNameLength = 64

func (m Mapping) zone() (*time.Location, error) {
	if strings.HasPrefix(strings.ToLower(m.Timezone), "local") {
		return nil, errors.New("the local zone differs from machine to machine")
	}
	return time.LoadLocation(m.Timezone)
}

// Definition returns all that decides which events the table yields, as one line. The order of lists, the letter case
// of columns and defaults that are spelled out do not show in it. Sites store it, so its form must never change.
func (m Mapping) Definition() string {
	text := fmt.Sprintf("%q", m.Name)
	add := func(setting string, values ...string) {
		var quoted []string
		for _, value := range values {
			if value != "" {
				quoted = append(quoted, fmt.Sprintf("%q", value))
			}
		}
		if slices.Sort(quoted); len(quoted) > 0 {
			text += " " + setting + "=" + strings.Join(slices.Compact(quoted), ",")
		}
	}
	add("user_id", folded(m.UserID)...)
	add("time", folded(m.Time)...)
	if add("type", folded(m.Type)...); m.Type == "" {
		add("type_value", cmp.Or(m.TypeValue, events.DefaultType))
	}
	add("id", folded(m.ID)...)
	add("timezone", cmp.Or(m.Timezone, "UTC"))
	add("columns", folded(m.Columns...)...)
	add("exclude", folded(m.Exclude...)...)
	var renames []string
	for from, to := range m.Rename {
		renames = append(renames, fmt.Sprintf("%s as %s", mysql.QuoteName(strings.ToLower(from)), to))
	}
	add("rename", renames...)
	add("where", strings.TrimSpace(m.Where))
	return text
}

func folded(names ...string) (lower []string) {
	for _, name := range names {
		lower = append(lower, strings.ToLower(name))
	}
	return lower
}
