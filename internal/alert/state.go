package alert

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/repository"
)

// address is the wide row that holds all of this package's state.
var address = repository.Address{Family: "alerts"}

// A rule's series are spread over shards, each one document. The other limits keep that well under a cell's size.
const (
	shardCount = 16
	maxWatches = 1000
	maxOutbox  = 2 * maxWatches
	maxEnded   = 100
)

// shard is all that a rule knows of some of its series. One swap moves Through on, changes the alerts and queues their
// notices, so no crash and no rival can separate the three.
type shard struct {
	// Through is the end of the last bucket that was judged.
	Through time.Time `json:"through"`
	Watches watches   `json:"watches,omitempty"`
	Ended   []Alert   `json:"ended,omitempty"` // oldest first

	Outbox []notice `json:"outbox,omitempty"`
	// SendAfter keeps other trackers off the outbox while one sends it, and all of them after a failure.
	SendAfter time.Time `json:"send_after,omitzero"`
	Failures  int       `json:"failures,omitzero"` // in a row
}

// watches are by key.
type watches map[string]watch

// MarshalJSON escapes the keys: a long one may have been cut inside a character, which JSON would replace.
func (w watches) MarshalJSON() ([]byte, error) {
	escaped := make(map[string]watch, len(w))
	for key, watch := range w {
		escaped[url.PathEscape(key)] = watch
	}
	return json.Marshal(escaped)
}

// UnmarshalJSON is the inverse of MarshalJSON.
func (w *watches) UnmarshalJSON(text []byte) error {
	var escaped map[string]watch
	err := json.Unmarshal(text, &escaped)
	*w = make(watches, len(escaped))
	for key, watch := range escaped {
		key, _ = url.PathUnescape(key) // MarshalJSON escaped it
		(*w)[key] = watch
	}
	return err
}

func shardOf(key string) int { return int(xxhash.Sum64String(key) % shardCount) }

func shardField(rule string, index int) string { return fmt.Sprintf("rule/%s/%02d", rule, index) }

// loadShards reads all of a rule's shards in one round trip.
func loadShards(ctx context.Context, table repository.Table, rule string) (shards [shardCount]shard, err error) {
	cells, err := table.Slice(ctx, address, "rule/"+rule+"/", shardCount)
	for i := 0; i < shardCount && len(cells) > 0 && err == nil; i++ {
		if cells[0].Field == shardField(rule, i) {
			shards[i], err = control.Decode[shard](cells[0].Value)
			cells = cells[1:]
		}
	}
	return shards, err
}

// loadPrefix reads the documents whose field has a prefix, by the rest of that field.
func loadPrefix[T any](ctx context.Context, table repository.Table, prefix string) (map[string]T, error) {
	all := map[string]T{}
	// A page that runs past the prefix reads other documents, which may be large. So pages start small.
	for after, size := prefix, 1; ; size = min(2*size, 512) {
		cells, err := table.Slice(ctx, address, after, size)
		if err != nil {
			return nil, err
		}
		for _, cell := range cells {
			rest, ours := strings.CutPrefix(cell.Field, prefix)
			if !ours {
				return all, nil
			}
			if all[rest], err = control.Decode[T](cell.Value); err != nil {
				return nil, err
			}
			after = cell.Field
		}
		if len(cells) < size {
			return all, nil
		}
	}
}

// update stores a change to a document, and makes it again if somebody else was faster. Change may decline.
func update[T any](ctx context.Context, d *control.Document[T], change func(*T) bool) error {
	for change(&d.Value) {
		if swapped, err := d.Swap(ctx, d.Value); swapped || err != nil {
			return err
		}
		if err := d.Reload(ctx); err != nil {
			return err
		}
	}
	return nil
}

// due reports whether a stored time has come. One beyond the longest wait came from a wrong clock, and holds nothing up.
func due(at, now time.Time, longest time.Duration) bool {
	return !at.After(now) || at.Sub(now) > longest+time.Hour
}

func newest[S ~[]T, T any](list S, count int) S { return list[max(0, len(list)-count):] }
