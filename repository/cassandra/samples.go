package cassandra

import (
	"bytes"
	"context"
	"fmt"

	"github.com/cespare/xxhash/v2"
	"github.com/gocql/gocql"

	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// No query shows where tombstones lie. Those of a row that is updated often differ only at the end of their keys, and
// splitting a range evenly would take two failed queries for each byte before that. So a sample of the removed keys
// is stored, and a range that fails is cut at those. A missing or stale sample costs only time.
const (
	removalsPerSample = 2048
	// samplesPerPart gives a part about a third of the tombstones at which a stock server fails.
	samplesPerPart = 16
	// maxSamples bounds one split. What lies beyond them becomes the last part, which may be split in turn.
	maxSamples = 1024
)

// samplesOf names a partition by its token, which is all that a scan knows of it.
func samplesOf(table *entryTable, token int64) driver.Address {
	return family.RemovedKeys.Row(fmt.Sprintf("%s %d", table.name, token))
}

// sampleRemoval plans to store the key of a removed row, without its body, if it is one of the sample.
// A hash chooses, since removing one key again and again leaves just one tombstone.
func (p *plan) sampleRemoval(table *entryTable, partition, key []byte) {
	if xxhash.Sum64(key)%removalsPerSample == 0 {
		p.addSample(table, partition, key)
	}
}

// sampleErasure stores only the time of a bound, since the rest names the user. A range counts as two tombstones.
func (p *plan) sampleErasure(table *entryTable, partition, bound []byte) {
	if table == lookupsTable && xxhash.Sum64(bound)%(removalsPerSample/2) == 0 {
		p.addSample(table, partition, bound[:timeBytes])
	}
}

func (p *plan) addSample(table *entryTable, partition, key []byte) {
	at := samplesOf(table, token(partition))
	p.addCell(at, driver.Cell{Field: string(key), Value: []byte{1}}, wireInt(cellTTL(family.RemovedKeys.TTL)))
}

// splitKeys divides a range that has too many tombstones in the partition with that token. It returns the parts,
// the greatest first, or none if the range is too narrow.
func (s *session) splitKeys(ctx context.Context, table *entryTable, token int64, keys keyRange) ([]keyRange, error) {
	at := samplesOf(table, token)
	results := cellTable{quorum: gocql.LocalQuorum}.query(ctx, s, at, lastFields, at.Family, at.Key, keys.From, keys.Before, maxSamples).Iter()
	var samples [][]byte
	for sample := view(nil); results.Scan(&sample); {
		samples = append(samples, bytes.Clone(sample))
	}
	if err := results.Close(); err != nil {
		return nil, err
	}
	if len(samples) == 0 { // as with expired rows
		return keys.split(), nil
	}
	return keys.cutAt(samples), nil
}

// cutAt takes keys that lie strictly inside the range, the greatest first. It makes two parts or more.
func (r keyRange) cutAt(samples [][]byte) (parts []keyRange) {
	step := min(samplesPerPart, (len(samples)+1)/2)
	before := r.Before
	for i := step - 1; i < len(samples); i += step {
		parts = append(parts, keyRange{samples[i], before})
		before = samples[i]
	}
	return append(parts, keyRange{r.From, before})
}
