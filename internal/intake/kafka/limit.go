package kafka

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/events"
)

const (
	batchOverhead = 61 // a record batch's header
	limitTTL      = 10 * time.Second
	limitTimeout  = 2 * time.Second
	// maxFieldBytes is more than a record takes beyond its event's attributes, even with every byte escaped.
	maxFieldBytes = 8 << 10
)

// sizeLimit caches the first topic's max.message.bytes.
type sizeLimit struct {
	refresh rate.Sometimes
	bytes   atomic.Int64 // 0 until a broker has told
}

// SizeCheck returns a test that refuses an event which is too large for Write. Such an event would fail every
// write that it shares, so keep it out of a pipeline. While the topic's limit is unknown, every event passes.
func (c *Client) SizeCheck(ctx context.Context) func(*events.Event) error {
	topic := c.config.Topics[0]
	c.limit.refresh.Do(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limitTimeout) // other callers share the answer
		defer cancel()
		if settings, err := c.askSettings(ctx, topic); err == nil { // an outage is Write's to report
			c.limit.bytes.Store(int64(messageLimit(settings)))
		}
	})
	limit := int(c.limit.bytes.Load())
	return func(e *events.Event) error {
		if limit == 0 || len(e.Attributes.JSON())+maxFieldBytes <= limit {
			return nil
		}
		if size := batchOverhead + messageOverhead + len(e.UserID) + len(e.AppendJSON(nil)); size > limit {
			return fmt.Errorf("the event takes %d bytes in Kafka, over the limit of %d: raise max.message.bytes of topic %s", size, limit, topic)
		}
		return nil
	}
}
