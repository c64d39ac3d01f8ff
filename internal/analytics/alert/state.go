package alert

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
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

// `migrator retire` copies the state to Cassandra twice: before and after the trackers switch over. In between, a flag
// there keeps them from changing it. The flag expires, so that alerts resume if the retirement is never finished.
const (
	movingField = "moving"
	movingTime  = time.Hour
)

var movingAddress = family.Alerts.Row("retirement")

var errMoving = httpapi.Problemf(http.StatusServiceUnavailable, "alerts and baselines are moving to Cassandra: wait for `migrator retire` to end, or run it again")

func moving(ctx context.Context, table driver.Table) (bool, error) {
	flag, err := table.Get(ctx, movingAddress, movingField)
	return flag != nil, err
}

// guardedTable is the control table, which refuses changes while the state is moving.
type guardedTable struct {
	driver.Table
	control *control.Control
}

func (t guardedTable) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (bool, error) {
	table := t.control.CurrentTable()
	if held, err := moving(ctx, table); err != nil {
		return false, err
	} else if held {
		return false, errMoving
	}
	return table.Swap(ctx, at, field, old, next, ttl)
}

// StateTransfer takes alerts, notices and baselines along when MySQL is retired.
type StateTransfer struct{}

// Families returns the family that it moves.
func (StateTransfer) Families() []family.Family { return []family.Family{family.Alerts} }

// Prepare runs before the control state moves.
func (StateTransfer) Prepare(ctx context.Context, from, to driver.Table) error {
	if err := to.Set(ctx, movingAddress, []driver.Cell{{Field: movingField, Value: []byte{1}}}, movingTime); err != nil {
		return err
	}
	return mirror(ctx, from, to)
}

// Complete runs once no tracker depends on MySQL. Repeating it changes nothing.
func (StateTransfer) Complete(ctx context.Context, from, to driver.Table) error {
	if err := mirror(ctx, from, to); err != nil {
		return err
	}
	return to.Remove(ctx, movingAddress, movingField)
}

// mirror makes the documents in to equal to those in from. It changes nothing once the flag is gone, since trackers may then write.
func mirror(ctx context.Context, from, to driver.Table) error {
	copyCell := func(cell driver.Cell) error {
		return document.UpdateCell(ctx, to, address, cell.Field, 0, func(old []byte) ([]byte, error) {
			next, err := from.Get(ctx, address, cell.Field)
			if err != nil || bytes.Equal(old, next) {
				return nil, cmp.Or(err, document.ErrUnchanged)
			}
			if held, err := moving(ctx, to); !held {
				return nil, cmp.Or(err, document.ErrUnchanged)
			}
			return next, nil
		})
	}
	if err := driver.EachCell(ctx, to, address, "", copyCell); err != nil { // for those that have been deleted
		return err
	}
	return driver.EachCell(ctx, from, address, "", copyCell)
}
