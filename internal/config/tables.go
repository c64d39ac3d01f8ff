package config

import (
	"errors"
	"reflect"
	"slices"

	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// Table maps one of the user's old tables to events. oldtable.Mapping describes the settings.
type Table struct {
	Name      string            `yaml:"name"`
	UserID    string            `yaml:"user_id"`
	Time      string            `yaml:"time"`
	Type      string            `yaml:"type"`
	TypeValue string            `yaml:"type_value"`
	ID        string            `yaml:"id"`
	Timezone  string            `yaml:"timezone"`
	Columns   []string          `yaml:"columns"`
	Exclude   []string          `yaml:"exclude"`
	Rename    map[string]string `yaml:"rename"`
	Where     string            `yaml:"where"`
	Follow    string            `yaml:"follow"`
	// Servers names the servers that have the table. It defaults to all.
	Servers []string `yaml:"servers"`
}

// Mapping returns all the settings but Servers.
func (t Table) Mapping() oldtable.Mapping {
	return oldtable.Mapping{
		Name: t.Name, UserID: t.UserID, Time: t.Time, Type: t.Type, TypeValue: t.TypeValue, ID: t.ID, Timezone: t.Timezone,
		Columns: t.Columns, Exclude: t.Exclude, Rename: t.Rename, Where: t.Where, Follow: t.Follow,
	}
}

// check adds server/table to mapped for each of the table's servers.
func (t *Table) check(s *source, servers []Server, mapped firsts) {
	if mistake, found := errors.AsType[*oldtable.SettingError](t.Mapping().Check()); found {
		for field, value := range reflect.ValueOf(t).Elem().Fields() {
			if field.Tag.Get("yaml") == mistake.Setting {
				s.errorf(value.Addr().Interface(), "%s", mistake.Problem)
			}
		}
		return
	}
	listed := firsts{}
	for i, name := range t.Servers {
		if !slices.ContainsFunc(servers, func(server Server) bool { return server.Name == name }) {
			s.errorf(&t.Servers[i], "must be the name of one of mysql.servers")
		}
		s.unique(listed, &t.Servers[i], name)
	}
	for _, server := range servers {
		if len(listed) == 0 {
			t.Servers = append(t.Servers, server.Name)
		} else if listed[server.Name] == nil {
			continue
		}
		s.unique(mapped, &t.Name, server.Name+"/"+t.Name)
	}
}
