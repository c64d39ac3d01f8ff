package driver

import (
	"encoding/json"
	"maps"
	"slices"
)

// DifferingFields names what differs between two versions of a row: user_id, time, type, and then attributes in order.
func DifferingFields(a, b *Row) (names []string) {
	if a.Key.UserID != b.Key.UserID {
		names = append(names, "user_id")
	}
	if a.Key.Time != b.Key.Time {
		names = append(names, "time")
	}
	if a.Type != b.Type {
		names = append(names, "type")
	}
	ofA, ofB := attributesOf(a), attributesOf(b)
	all := slices.AppendSeq(slices.Collect(maps.Keys(ofA)), maps.Keys(ofB))
	slices.Sort(all)
	for _, name := range slices.Compact(all) {
		if !slices.Equal(ofA[name], ofB[name]) {
			names = append(names, name)
		}
	}
	return names
}

func attributesOf(row *Row) (attributes map[string]json.RawMessage) {
	_ = json.Unmarshal([]byte(row.Attributes.JSON()), &attributes) // a damaged row has none
	return attributes
}
