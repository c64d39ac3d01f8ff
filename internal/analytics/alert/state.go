package alert

import (
	"context"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// address is the wide row that holds all of this package's state.
var address = family.Alerts.Row("")

// A rule's series are spread over shards, each one document. The other limits keep that within a cell's size.
const (
	shardCount = 16
	maxWatches = 1000           // places
	maxOutbox  = 2 * maxWatches // places
	maxEnded   = 100
)

// places is how much of a shard's capacity a series' watch or notice takes. A key is stored up to three times, and JSON may
// write each of its bytes as six. A UUID takes one place.
func places(key string) int { return 1 + len(key)/37 }

// shard is a rule's state for some of its series. One swap advances Through, changes the alerts and queues their
// notices, so neither a crash nor another tracker can cause only some of the three to happen.
type shard struct {
	// Through is the end of the last bucket that was judged.
	Through time.Time        `json:"through"`
	Watches map[string]watch `json:"watches,omitempty"` // by key
	Ended   []Alert          `json:"ended,omitempty"`   // oldest first
	// Waiting has the series whose buckets are not right, each with the end of its last bucket that was judged.
	Waiting map[string]time.Time `json:"waiting,omitempty"`
	// Ignored is how many series in breach found no place when the shard was last judged.
	Ignored int `json:"ignored,omitzero"`

	Outbox []notice `json:"outbox,omitempty"`
	// SendAfter is when the outbox may next be claimed. It lies ahead while a tracker sends, and after a failure.
	SendAfter time.Time `json:"send_after,omitzero"`
	Failures  int       `json:"failures,omitzero"` // in a row
}

func shardOf(key string) int { return int(xxhash.Sum64String(key) % shardCount) }

func shardField(rule string, index int) string { return fmt.Sprintf("rule/%s/%02d", rule, index) }

// loadShards reads all of a rule's shards in one round trip.
func loadShards(ctx context.Context, table driver.Table, rule string) (shards [shardCount]shard, err error) {
	cells, err := table.Slice(ctx, address, "rule/"+rule+"/", shardCount)
	for i := 0; i < shardCount && len(cells) > 0 && err == nil; i++ {
		if cells[0].Field == shardField(rule, i) {
			shards[i], err = document.Decode[shard](cells[0].Value)
			cells = cells[1:]
		}
	}
	return shards, err
}

// due reports whether a stored time has come. A time beyond the longest possible wait came from a wrong clock, and counts as due.
func due(at, now time.Time, longest time.Duration) bool {
	return !at.After(now) || at.Sub(now) > longest+time.Hour
}

func newest[S ~[]T, T any](list S, count int) S { return list[max(0, len(list)-count):] }
