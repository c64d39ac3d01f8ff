package oldtable

import "time"

// AppendJSON adds a value, which is not NULL, as it would stand among an event's attributes. The value is spelled as
// the server spells it, and dataType is its type in lower case, without a length. Times are taken to be in UTC.
func AppendJSON(b []byte, dataType string, value []byte) ([]byte, error) {
	c := column{kind: kinds[dataType], zone: time.UTC}
	return c.appendJSON(b, value)
}
