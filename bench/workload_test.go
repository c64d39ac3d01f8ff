//go:build linux

package bench

import (
	"database/sql"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/test/rig"
)

// click is an event of the reference workload: about 300 bytes, five events a user, a unique click id, and 1,000
// campaigns of which a few are very busy.
type click struct {
	id, user, clickID, device, keyword, url string
	time                                    time.Time
	campaign, cents                         int
}

var (
	firstClick = time.Date(2026, 12, 1, 0, 0, 0, 0, time.UTC)
	words      = strings.Fields("shoes cheap flights hotel red insurance laptop garden running best sale paris")
	devices    = []string{"mobile", "desktop", "tablet"}
)

func userName(n int) string { return fmt.Sprintf("u%016x", uint64(n)*0x9e3779b97f4a7c15) }

// skewed draws from 0 to size-1, with weights that fall as (offset+n) to the minus power.
func skewed(random *rand.Rand, size int, offset, power float64) func() int {
	sums := make([]float64, size)
	for n, sum := 0, 0.0; n < size; n++ {
		sum += math.Pow(offset+float64(n), -power)
		sums[n] = sum
	}
	return func() int {
		n, _ := slices.BinarySearch(sums, random.Float64()*sums[size-1])
		return n
	}
}

func clicks(count int, seed uint64) iter.Seq[click] {
	return func(yield func(click) bool) {
		random := rand.New(rand.NewPCG(seed, seed))
		user, campaign := skewed(random, count/4+1, 2000, 1.1), skewed(random, 1000, 5, 1.2)
		id := func() string { return fmt.Sprintf("%016x%08x", random.Uint64(), random.Uint32()) }
		at := firstClick
		for range count {
			at = at.Add(time.Duration(random.IntN(20)) * time.Millisecond)
			if !yield(click{
				id: id(), user: userName(user()), clickID: id(), time: at, campaign: campaign(), cents: random.IntN(300),
				device: devices[random.IntN(len(devices))], keyword: words[random.IntN(len(words))] + " " + words[random.IntN(len(words))],
				url: fmt.Sprintf("https://shop.example/p/%d?utm_source=search&utm_medium=cpc", random.IntN(100_000)),
			}) {
				return
			}
		}
	}
}

// appendJSON takes further members, each with its leading comma.
func (c click) appendJSON(b []byte, more string) []byte {
	return fmt.Appendf(b, `{"id":"%s","user_id":"%s","time":"%s","type":"click","click_id":"%s","campaign_id":%d,"device":"%s","cost":%g,"keyword":"%s","url":"%s","country":"US"%s}`,
		c.id, c.user, c.time.Format("2006-01-02T15:04:05.000Z"), c.clickID, c.campaign, c.device, float64(c.cents)/100, c.keyword, c.url, more)
}

func jsonLines(list iter.Seq[click], more string) (b []byte) {
	for c := range list {
		b = append(c.appendJSON(b, more), '\n')
	}
	return b
}

func newProducer(b testing.TB, section rig.Kafka) *kafka.Writer {
	writer := &kafka.Writer{
		Addr: kafka.TCP(section.Brokers...), Topic: section.Topics[0], Balancer: kafka.Murmur2Balancer{}, RequiredAcks: kafka.RequireAll,
		BatchSize: 2000, BatchTimeout: time.Millisecond,
	}
	b.Cleanup(kafka.DefaultTransport.(*kafka.Transport).CloseIdleConnections)
	b.Cleanup(func() { _ = writer.Close() })
	return writer
}

// newTopic returns a topic of four partitions that holds the clicks, keyed by user.
func newTopic(b testing.TB, list iter.Seq[click], more string) rig.Kafka {
	section := rig.SharedKafka(b)
	client := &kafka.Client{Addr: kafka.TCP(section.Brokers...)}
	created, err := client.CreateTopics(b.Context(), &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{{Topic: section.Topics[0], NumPartitions: 4, ReplicationFactor: 1}}})
	must(b, err)
	must(b, created.Errors[section.Topics[0]])
	writer := newProducer(b, section)
	var messages []kafka.Message
	for c := range list {
		messages = append(messages, kafka.Message{Key: []byte(c.user), Value: c.appendJSON(nil, more)})
		if len(messages) == 8000 {
			must(b, writer.WriteMessages(b.Context(), messages...))
			messages = nil
		}
	}
	must(b, writer.WriteMessages(b.Context(), messages...))
	return section
}

func openMySQL(b testing.TB, dsn string) *sql.DB {
	db, err := sql.Open("mysql", dsn)
	must(b, err)
	b.Cleanup(func() { _ = db.Close() })
	return db
}

func execute(b testing.TB, db *sql.DB, statement string) {
	b.Helper()
	_, err := db.ExecContext(b.Context(), statement)
	must(b, err)
}

var clicksTable = rig.Table{Name: "clicks", UserID: "visitor", Time: "created_at", TypeValue: "click"}

// sqlValues lists the columns of an old table's row that follow its id.
func (c click) sqlValues() string {
	return fmt.Sprintf("'%s','%s','%s',%d,'%s',%g,'%s','%s','US'",
		c.user, c.time.Format("2006-01-02 15:04:05.000"), c.clickID, c.campaign, c.device, float64(c.cents)/100, c.keyword, c.url)
}

// newOldTable makes the table that clicksTable maps.
func newOldTable(b testing.TB, dsn string, list iter.Seq[click]) {
	db := openMySQL(b, dsn)
	execute(b, db, `CREATE TABLE clicks (id BIGINT AUTO_INCREMENT PRIMARY KEY, visitor VARCHAR(64), created_at DATETIME(3), click_id VARCHAR(64),
		campaign_id INT, device VARCHAR(16), cost DECIMAL(10,2), keyword VARCHAR(100), url VARCHAR(500), country CHAR(2))`)
	var rows []string
	flush := func() {
		if len(rows) > 0 {
			execute(b, db, "INSERT INTO clicks (visitor, created_at, click_id, campaign_id, device, cost, keyword, url, country) VALUES "+strings.Join(rows, ","))
		}
		rows = rows[:0]
	}
	for c := range list {
		rows = append(rows, "("+c.sqlValues()+")")
		if len(rows) == 5000 {
			flush()
		}
	}
	flush()
	execute(b, db, "ALTER TABLE clicks ADD KEY (visitor, created_at), ADD KEY (click_id), ADD KEY (campaign_id, created_at)")
	execute(b, db, "ANALYZE TABLE clicks")
}
