package binlog

import (
	"fmt"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

const stateVersion = 1

// state is the content of driver.LogPosition.Tables.
type state struct {
	Version int                 `json:"version"`
	Catalog storedCatalog       `json:"catalog"`
	XA      map[string]*summary `json:"xa,omitempty"` // the prepared transactions, by their ids
}

type storedCatalog struct {
	Groups     []storedGroup    `json:"groups"`
	DoubtUntil driver.LogOffset `json:"doubt_until,omitempty"`
}

// storedGroup is the tables that are alike.
type storedGroup struct {
	Definition oldtable.Definition `json:"definition"`
	Mapping    string              `json:"mapping"`
	Doubt      doubt               `json:"doubt,omitzero"`
	Tables     []string            `json:"tables"`
}

func encodeState(c storedCatalog, prepared map[string]*summary) ([]byte, error) {
	return json.Marshal(state{stateVersion, c, prepared}, json.Deterministic(true))
}

func decodeState(encoded []byte) (s state, _ error) {
	if len(encoded) == 0 {
		return s, nil
	}
	if err := json.Unmarshal(encoded, &s); err != nil || s.Version != stateVersion {
		return s, fmt.Errorf("%w: the stored position in the binary log is damaged, or from a later release", driver.ErrInvalid)
	}
	return s, nil
}

// snapshot is a catalog as it was between two transactions.
type snapshot struct {
	tables       storedCatalog
	unfollowable map[string]string
}

// snapshot leaves out the tables that have no definition, so that the next reader looks at them afresh.
func (c *catalog) snapshot() (s snapshot) {
	type likeness struct {
		definition oldtable.Definition
		mapping    string
		doubt      doubt
	}
	groups := map[likeness]int{}
	for _, key := range slices.Sorted(maps.Keys(c.tables)) {
		t := c.tables[key]
		if reason := t.unfollowable(); reason != "" {
			if s.unfollowable == nil {
				s.unfollowable = map[string]string{}
			}
			s.unfollowable[c.log.Server()+"/"+t.name] = reason
		}
		if !t.defined() {
			continue
		}
		like := likeness{t.definition, t.mapping, t.doubt}
		i, exists := groups[like]
		if !exists {
			i = len(groups)
			groups[like] = i
			s.tables.Groups = append(s.tables.Groups, storedGroup{Definition: t.definition, Mapping: t.mapping, Doubt: t.doubt})
		}
		s.tables.Groups[i].Tables = append(s.tables.Groups[i].Tables, t.name)
	}
	if c.doubtUntil != nil {
		s.tables.DoubtUntil = c.doubtUntil.text()
	}
	c.changed = false
	return s
}

// restore fills an empty catalog. It forgets the tables that are no longer mapped, whose changes go unseen from now on.
func (c *catalog) restore(stored storedCatalog) error {
	for _, group := range stored.Groups {
		for _, logged := range group.Tables {
			if name := c.mapped([]byte(logged)); name != "" {
				c.tables[c.key(name)] = &table{name: name, definition: group.Definition, mapping: group.Mapping, doubt: group.Doubt}
			}
		}
	}
	if stored.DoubtUntil == "" {
		return nil
	}
	until, err := parseOffset(stored.DoubtUntil)
	c.doubtUntil = &until
	return err
}
