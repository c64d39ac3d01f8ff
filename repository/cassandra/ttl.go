package cassandra

import "time"

// ttlSlack keeps a row past its retention, so that clocks may differ and readers lose sight of it before it goes.
const ttlSlack = int64(time.Hour / time.Second)

// lastExpiry is a day short of the last second at which a stock server lets a TTL end.
var lastExpiry = time.Date(2038, 1, 18, 0, 0, 0, 0, time.UTC).Unix()

// ttlUntil returns a TTL that ends at the given Unix second, or zero, which is for ever, if the server would refuse it.
func ttlUntil(now, end int64) int32 {
	if end > lastExpiry {
		return 0
	}
	return int32(end - now)
}

// entryTTL returns the TTL of an entry whose time is given in Unix microseconds. One that has expired gets the slack.
func entryTTL(now, eventTime int64, retention time.Duration) int32 {
	if retention <= 0 {
		return 0
	}
	return ttlUntil(now, max(eventTime/1e6+seconds(retention), now)+ttlSlack)
}

// listingTTL outlasts the TTL of any entry in a bucket that ends at the given Unix microsecond.
func listingTTL(now, bucketEnd int64, retention time.Duration) int32 {
	last := entryTTL(now, bucketEnd, retention)
	if last == 0 {
		return 0
	}
	return ttlUntil(now, now+int64(last)+ttlSlack)
}

// cellTTL adds a second because the server counts from the start of the current one.
func cellTTL(ttl time.Duration) int32 {
	if ttl == 0 {
		return 0
	}
	now := time.Now().Unix()
	return ttlUntil(now, now+seconds(max(ttl, 0))+1)
}

// seconds rounds up.
func seconds(d time.Duration) int64 {
	return int64(d/time.Second + min(d%time.Second, 1))
}
