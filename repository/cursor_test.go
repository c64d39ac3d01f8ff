package repository

import (
	"encoding/base64"
	"errors"
	"testing"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

func FuzzCursor(f *testing.F) {
	f.Add("u", events.Key{Time: 1, ID: "e", UserID: "u", Version: 2}.Append([]byte{cursorFormat}))
	f.Add("", []byte{cursorFormat})
	f.Add("é", []byte("AQ=="))
	f.Fuzz(func(t *testing.T, user string, body []byte) {
		partition := driver.History(user)
		// A checksum is no secret, so a client can seal any bytes.
		for _, cursor := range []string{string(body), base64.RawURLEncoding.EncodeToString(sealCursor(partition, body[:len(body):len(body)]))} {
			position, err := decodeCursor(partition, cursor)
			if errors.Is(err, ErrInvalid) {
				continue
			}
			if again, err2 := decodeCursor(partition, encodeCursor(partition, position)); err != nil || err2 != nil || again != position {
				t.Fatalf("%+v came back as %+v: %v, %v", position, again, err, err2)
			}
			if _, err := decodeCursor(driver.Lookup("index", user), cursor); !errors.Is(err, ErrInvalid) {
				t.Fatalf("another partition took the cursor: %v", err)
			}
		}
	})
}
