//go:build linux

package rig

import (
	"fmt"
	"slices"
	"time"
)

// change makes one change to the orders.
func (b *branch) change() {
	always := func(*order) bool { return true }
	switch b.random.IntN(12) {
	case 0, 1:
		b.insert(1, time.Now)
	case 2, 3:
		b.insert(1+b.random.IntN(2), b.anyTime) // orders that arrive late
	case 4, 5:
		b.update((*order).isPaid, refund)
	case 6:
		b.update(always, func(e *Event) { e.Attributes.Cost = b.anyCost() })
	case 7:
		b.update(always, func(e *Event) { e.UserID = b.anyBuyer() })
	case 8:
		b.update(always, func(e *Event) { e.Time = instant(b.anyTime()) })
	case 9:
		b.update(always, func(e *Event) { e.Attributes.CampaignID, e.Attributes.ClickID = b.anyCampaign(), b.anyClick() })
	case 10:
		b.remove(deleted, b.pick((*order).isYoung)) // fraud
	case 11:
		if b.purging.Load() {
			b.remove(history, b.pick(func(o *order) bool { return !o.isYoung() }))
		}
	}
}

func refund(e *Event) { e.Attributes.Cost = 0 }

// Buyer returns the id of one of the shop's users.
func Buyer(n int) string { return fmt.Sprint("buyer/é ", n) }

func (b *branch) anyBuyer() string {
	for {
		if name := Buyer(b.random.IntN(buyers)); !slices.Contains(b.resting, name) {
			return name
		}
	}
}

func (b *branch) anyCampaign() int { return firstShopCampaign + b.random.IntN(shopCampaigns) }

func (b *branch) anyClick() string { return fmt.Sprint("order-", b.random.IntN(20)) }

func (b *branch) anyCost() float64 { return float64(1+b.random.IntN(9999)) / 100 }

// anyTime is as often old enough to be purged as it is not.
func (b *branch) anyTime() time.Time {
	age := time.Duration(b.random.Int64N(int64(purgedAfter - day)))
	if b.random.IntN(2) == 0 {
		age += purgedAfter + day
	}
	return time.Now().Add(-age)
}

// pick returns a live order that fits, or nil. Half of the time it starts among the last few, so that some change often.
func (b *branch) pick(fits func(*order) bool) *order {
	count := len(b.live)
	if count == 0 {
		return nil
	}
	start := b.random.IntN(count)
	if b.random.IntN(2) == 0 {
		start = count - 1 - start%4
	}
	for i := range count {
		if o := b.live[(start-i+count)%count]; fits(o) && !slices.Contains(b.resting, o.UserID) {
			return o
		}
	}
	return nil
}

func (b *branch) insert(count int, at func() time.Time) {
	newest := b.months[len(b.months)-1]
	var added []*order
	var values []any
	for range count {
		b.lastID++
		e := Event{
			ID: fmt.Sprintf("%s/%s/%d", b.server, newest.table(), b.lastID), UserID: b.anyBuyer(), Time: instant(at()), Type: orderType,
			Attributes: Attributes{ClickID: b.anyClick(), CampaignID: b.anyCampaign(), Cost: b.anyCost(), Region: newest.region},
		}
		added = append(added, &order{Event: e, key: b.lastID, month: newest})
		values = append(values, b.lastID, e.UserID, e.Time, e.Attributes.ClickID, e.Attributes.CampaignID, e.Attributes.Cost)
	}
	b.exec(fmt.Sprintf("INSERT INTO %s (%s) VALUES %s ON DUPLICATE KEY UPDATE id = id",
		newest.table(), orderColumns, placeholders("(?, ?, ?, ?, ?, ?)", count)), values...)
	b.live = append(b.live, added...)
	b.enter(added)
	b.lastBuyer = added[count-1].UserID
}

func (b *branch) update(fits func(*order) bool, change func(*Event)) {
	o := b.pick(fits)
	if o == nil {
		return
	}
	e := o.Event
	change(&e)
	b.exec("UPDATE "+o.month.table()+" SET buyer = ?, at = ?, click_id = ?, campaign_id = ?, cost = ? WHERE id = ?",
		e.UserID, e.Time, e.Attributes.ClickID, e.Attributes.CampaignID, e.Attributes.Cost, o.key)
	b.record(o, e)
	b.lastBuyer = e.UserID
}

func (b *branch) remove(to fate, o *order) {
	if o == nil {
		return
	}
	b.exec("DELETE FROM "+o.month.table()+" WHERE id = ?", o.key)
	b.retire(to, func(other *order) bool { return other == o })
	b.lastBuyer = o.UserID
}

// enter adds new orders to the ledger.
func (s *Shop) enter(orders []*order) {
	for _, o := range orders {
		s.record(o, o.Event)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.orders = append(s.orders, orders...)
}
