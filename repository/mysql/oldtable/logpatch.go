package oldtable

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/go-mysql-org/go-mysql/replication"
)

// patch applies the changes that MySQL logs in place of a document under binlog_row_value_options=PARTIAL_JSON.
// Each is an operation, a path and, unless it removes, a value.
func (d *document) patch(changes []byte) (err error) {
	in := &input{data: changes}
	for len(in.data) > 0 && err == nil {
		operation, path := replication.JsonDiffOperation(in.number(1)), in.take(int(in.packed()))
		var value document
		if operation != replication.JsonDiffOperationRemove {
			value, err = parseDocument(in.take(int(in.packed())))
		}
		legs, isPath := bytes.CutPrefix(path, []byte("$"))
		if in.short || !isPath || !d.change(operation, legs, value) {
			return errDamaged
		}
	}
	return err
}

// pathLeg is a key, with or without quotes, or a position from the start or the end of an array.
var pathLeg = regexp.MustCompile(`^(?:\.("(?:[^"\\]|\\.)*"|[^.\[]+)|\[(last)?-?(\d*)\])`)

// change reports false if the path does not fit the document.
func (d *document) change(operation replication.JsonDiffOperation, path []byte, value document) bool {
	if len(path) == 0 {
		value.key = d.key
		*d = value
		return operation == replication.JsonDiffOperationReplace
	}
	leg := pathLeg.FindSubmatch(path)
	if leg == nil {
		return false
	}
	at, key, exists := d.locate(leg)
	rest := path[len(leg[0]):]
	switch {
	case at < 0:
		return false
	case len(rest) > 0 || operation == replication.JsonDiffOperationReplace:
		return exists && d.members[at].change(operation, rest, value)
	case operation == replication.JsonDiffOperationRemove && exists:
		d.members = slices.Delete(d.members, at, at+1)
	case operation == replication.JsonDiffOperationInsert && (!exists || d.tag == replication.JSONB_SMALL_ARRAY):
		value.key = key
		d.members = slices.Insert(d.members, at, value)
	default:
		return false
	}
	return true
}

// locate returns where the member that a leg names is, or belongs. That is -1 if the leg does not fit the document.
func (d *document) locate(leg [][]byte) (at int, key []byte, exists bool) {
	key, fromEnd := leg[1], leg[2] != nil
	switch {
	case key == nil && d.tag == replication.JSONB_SMALL_ARRAY:
		if at, _ = strconv.Atoi(string(leg[3])); fromEnd {
			at = len(d.members) - 1 - at
		}
		return max(0, min(at, len(d.members))), nil, 0 <= at && at < len(d.members)
	case key == nil || d.tag != replication.JSONB_SMALL_OBJECT:
		return -1, nil, false
	case key[0] == '"':
		var err error
		if key, err = jsontext.AppendUnquote(nil, key); err != nil {
			return -1, nil, false
		}
	}
	at, exists = slices.BinarySearchFunc(d.members, key, func(member document, key []byte) int {
		return cmp.Or(cmp.Compare(len(member.key), len(key)), bytes.Compare(member.key, key))
	})
	return at, key, exists
}
