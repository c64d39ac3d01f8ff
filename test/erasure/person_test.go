//go:build linux

package erasure

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"time"

	"github.com/crossfade/crossfade/test/rig"
)

const day = 24 * time.Hour

// person leaves a marker in every kind of place. Each has another label, so that a finding says where it came from.
type person struct {
	name string
	// keys numbers the person's rows in the old table.
	keys int
}

// id, like an indexed value, is part of a key. So it also lies in the bounds of tombstones.
func (p person) id() string { return p.name + "-key[id]" }

func (p person) click(label string) string { return p.name + "-key[" + label + "]" }

func (p person) marker(label string) string { return p.name + "-marker[" + label + "]" }

func (p person) markers() *regexp.Regexp { return regexp.MustCompile(p.name + `-marker\[[a-z ]*`) }

func (p person) anything() *regexp.Regexp {
	return regexp.MustCompile(p.name + `-(marker|key)\[[a-z ]*`)
}

func filler(bytes int) (text string) {
	for len(text) < bytes {
		text += rand.Text()
	}
	return text
}

// events returns bodies of each size that Cassandra stores in its own way, and each kind of correction.
func (p person) events(ledger *rig.Ledger) (firsts, later []rig.Event) {
	add := func(label string, age time.Duration, bytes int) rig.Event {
		event := ledger.NewWith(p.id(), time.Now().Add(-age), func(e *rig.Event) {
			e.Attributes.ClickID, e.Attributes.Padding = p.click(label), p.marker(label)+filler(bytes)
		})
		firsts = append(firsts, event)
		return event
	}
	revise := func(event rig.Event, label string, change func(*rig.Event)) {
		later = append(later, ledger.Revise(event, func(e *rig.Event) {
			e.Attributes.Padding = p.marker(label)
			change(e)
		}))
	}
	add("short", time.Minute, 0)
	add("long", 3*day, 2_000)
	add("large", time.Hour, 17_000)
	revise(add("corrected", time.Hour, 0), "correction", func(e *rig.Event) { e.Attributes.CampaignID++ })
	revise(add("redated", 2*day, 0), "new date", func(e *rig.Event) { e.Time = e.Time.Add(day) })
	revise(add("retracted", time.Hour, 0), "retraction", func(e *rig.Event) { e.Retracted = true })
	return firsts, later
}

// letters returns records that become dead letters. The second is valid once the config maps "visitor".
func (p person) letters() [][]byte {
	return [][]byte{
		fmt.Appendf(nil, `{"user_id": %q, "event_version": "none", "text": %q}`, p.id(), p.marker("letter")),
		fmt.Appendf(nil, `{"visitor": %q, "type": "order", "text": %q}`, p.id(), p.marker("unmapped letter")),
	}
}

// The old table's campaigns are not the traffic's.
const oldCampaign = 200

const createOrders = `CREATE TABLE orders (id INT PRIMARY KEY, buyer VARCHAR(32), at DATETIME(6), click_id VARCHAR(64), campaign_id INT,
	cost DECIMAL(8,2), region VARCHAR(8), padding VARCHAR(64), KEY (buyer, at), KEY (click_id, at), KEY (campaign_id, at), KEY (region, at))`

// oldRows says what the application does to each of a person's old rows once the binary log is followed.
var oldRows = []struct {
	label  string
	age    time.Duration
	change string
}{
	{"old row", day, ""},
	{"updated", day, "UPDATE orders SET padding = REPLACE(padding, 'updated', 'update')"},
	{"moved in time", 3 * day, "UPDATE orders SET padding = REPLACE(padding, 'moved in time', 'new time'), at = at + INTERVAL 1 DAY"},
	{"moved in lookups", day, "UPDATE orders SET padding = REPLACE(padding, 'moved in lookups', 'new lookups'), click_id = 'other', campaign_id = campaign_id + 1"},
	{"given away", day, "UPDATE orders SET padding = '', click_id = 'other', buyer = 'heir'"},
	{"deleted", day, "DELETE FROM orders"},
	{"purged", 20 * day, "DELETE FROM orders"},
}

func (s *site) insertOldRows(p person) {
	for i, row := range oldRows {
		s.exec("INSERT INTO orders VALUES (?, ?, ?, ?, ?, 1.5, 'north', ?)",
			p.keys+i, p.id(), s.began.Add(-row.age), p.click(row.label), oldCampaign, p.marker(row.label))
	}
}

func (s *site) changeOldRows(p person) {
	for i, row := range oldRows {
		if row.change != "" {
			s.exec(row.change+" WHERE id = ?", p.keys+i)
		}
	}
}

// countedOrders returns what the rollup must count of the old table, once one of two persons is erased.
func (s *site) countedOrders() (orders []rig.Event) {
	add := func(age time.Duration, campaign int) {
		orders = append(orders, rig.Event{Time: s.began.Add(-age), Attributes: rig.Attributes{CampaignID: campaign, Cost: 1.5}})
	}
	for _, age := range []time.Duration{day, day, 2 * day, 20 * day, day, day} { // the last two are the heir's
		add(age, oldCampaign)
	}
	add(day, oldCampaign+1)
	return orders
}
