package kafka

import (
	"context"
	"encoding/json"
	"log/slog"
	"math"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

// Heed makes the client drop the bad records of erased users, and leave out their letters. Call it before any other method.
func (c *Client) Heed(erasures func(context.Context) (*erasure.List, error)) { c.erasures = erasures }

func (c *Client) erased(ctx context.Context) (*erasure.List, error) {
	if c.erasures == nil {
		return nil, nil
	}
	return c.erasures(ctx)
}

// Dropped counts the bad records that did not become letters, because their users are erased.
func (c *Client) Dropped() int64 { return c.dropped.Load() }

// owner is whom a bad record belongs to.
type owner struct {
	// userID is the mapped field, or else the key, as for an event. It is empty if there is neither.
	userID string
	// since is the earliest Unix microsecond that the record is dated, so that a clock which is ahead does not shield it.
	since int64
	// unreadable is set if the record may concern somebody else.
	unreadable bool
}

// ownerOf takes the time at which the record's letter was written, or zero.
func (d *decoder) ownerOf(r *wire.Record, written time.Time) owner {
	userID, dated, err := d.events.Identify(r.Value, events.Origin{UserID: string(r.Key)})
	o := owner{userID: userID, since: math.MaxInt64, unreadable: userID == "" || (err != nil && len(r.Value) > 0)}
	for _, t := range []time.Time{dated, r.Time, written} {
		if !t.IsZero() {
			o.since = min(o.since, t.UnixMicro())
		}
	}
	if dated.IsZero() && r.Time.IsZero() { // nothing would tell a redelivery from a new record
		o.since = math.MinInt64
	}
	return o
}

func (o owner) isErased(list *erasure.List) bool {
	through, erased := list.Through(o.userID)
	return erased && o.since <= through
}

// Holder is the dead-letter topic as an erasure sees it. It keeps no connection between calls.
type Holder struct {
	Config config.Kafka
	Fields events.Fields
	Log    *slog.Logger
}

var _ erasure.Holder = Holder{}

// Name returns "dead letters".
func (Holder) Name() string { return "dead letters" }

func (h Holder) with(work func(*Client) error) error {
	c, err := New(h.Config, h.Fields, h.Log)
	if err != nil {
		return err
	}
	defer c.Close()
	return work(c)
}

// Find visits the users' letters as DeadLetter, replayed ones too.
func (h Holder) Find(ctx context.Context, userIDs []string, visit func(erasure.Held) error) error {
	wanted := erasure.SetOf(userIDs)
	decoder := newDecoder(h.Fields)
	return h.with(func(c *Client) error {
		return c.eachLetter(ctx, func(l *letter, _ fingerprint, replayed bool) error {
			userID := decoder.ownerOf(&l.Record, l.written).userID
			if !wanted[userID] {
				return nil
			}
			content, err := json.Marshal(l.shown(replayed))
			if err != nil {
				return err
			}
			return visit(erasure.Held{UserID: userID, Content: content})
		})
	})
}

// Erase removes the letters of all users on the list, since it has to read the whole topic anyway.
func (h Holder) Erase(ctx context.Context, list *erasure.List, _ []string) (removed int64, err error) {
	err = h.with(func(c *Client) error {
		found, err := c.takeStock(ctx, list)
		if err != nil || !found.needsRewrite(time.Now()) {
			return err
		}
		if err := c.rewrite(ctx, found); err != nil {
			return err
		}
		removed = int64(len(found.erased))
		return nil
	})
	return removed, err
}

// Unreadable counts the letters that may hold a user's data, and that an erasure of that user would leave.
func (h Holder) Unreadable(ctx context.Context) (count int64, err error) {
	err = h.with(func(c *Client) error {
		found, err := c.takeStock(ctx, nil)
		if err == nil {
			count = int64(len(found.unreadable))
		}
		return err
	})
	return count, err
}
