package eraser

import (
	"encoding/hex"
	"strconv"
)

// Redact takes users' ids out of an error's text. The stores may quote one as it is, with escapes, or in hexadecimal.
func Redact(err error, users ...string) error {
	var forms []string
	for _, user := range users {
		quoted := strconv.Quote(user)
		forms = append(forms, quoted[1:len(quoted)-1], user, hex.EncodeToString([]byte(user)))
	}
	return redacted{redact(err.Error(), forms), err}
}

type redacted struct {
	text  string
	cause error
}

func (r redacted) Error() string { return r.text }
func (r redacted) Unwrap() error { return r.cause }
