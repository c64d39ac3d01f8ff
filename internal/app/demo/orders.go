package demo

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/base/retry"
)

// placeOrders gives the customer three orders, which the story later changes.
func (s *story) placeOrders(ctx context.Context) error {
	s.orders = []order{{1, "paid", 40}, {2, "paid", 25}, {3, "paid", 35}}
	for _, o := range s.orders {
		if err := s.shop.place(ctx, o); err != nil {
			return err
		}
	}
	return s.showOrders(ctx)
}

func (s *story) refundOrder(ctx context.Context) error {
	refunded := &s.orders[1]
	action, err := s.shop.refund(ctx, refunded.Number)
	if err != nil {
		return err
	}
	refunded.Status, refunded.Total = "refunded", 0
	s.step(action, "The shop refunds an order.")
	return s.showOrders(ctx)
}

func (s *story) removeOrder(ctx context.Context) error {
	action, err := s.shop.remove(ctx, s.orders[2].Number)
	if err != nil {
		return err
	}
	s.orders = s.orders[:2]
	s.step(action, "The shop deletes a fraudulent order.")
	return s.showOrders(ctx)
}

// showOrders waits until the history and the rollup agree with the shop, and prints what they say.
func (s *story) showOrders(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var last error // says more than the timeout does
	var shown sales
	err := whileUnavailable.Do(ctx, func() (err error) {
		if shown, err = s.traffic.readSales(ctx); err == nil && !shown.agreeWith(s.orders) {
			err = fmt.Errorf("the shop has %v, but %s", s.orders, shown)
		}
		if ctx.Err() == nil {
			last = err
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("the orders did not arrive: %w", cmp.Or(last, err))
	}
	fmt.Fprintf(s.out, "       %s.\n", shown)
	return nil
}

var storeNames = map[string]string{"mysql": "MySQL", "cassandra": "Cassandra", "embedded": "a stand-in"}

// sales is what Crossfade serves of the customer's orders.
type sales struct {
	store      string
	history    []order
	count, sum int // by the rollup
}

func (s sales) agreeWith(orders []order) bool {
	sum := 0
	for _, o := range orders {
		sum += o.Total
	}
	return slices.Equal(s.history, orders) && s.count == len(orders) && s.sum == sum
}

func (s sales) String() string {
	var orders []string
	for _, o := range s.history {
		orders = append(orders, fmt.Sprintf("order %d %s %d", o.Number, o.Status, o.Total))
	}
	return fmt.Sprintf("The customer's history, from %s: %s.\n       The rollup: %d orders, %d in all", s.store, strings.Join(orders, ", "), s.count, s.sum)
}

func (t *traffic) readSales(ctx context.Context) (s sales, _ error) {
	answer, header, err := t.exchange(ctx, http.MethodGet, "/v1/users/"+customer+"/events", nil)
	if err != nil {
		return s, err
	}
	var page struct{ Events []struct{ Attributes order } }
	if err := json.Unmarshal(answer, &page); err != nil {
		return s, retry.Permanent(err)
	}
	s.store = storeNames[header.Get("Crossfade-Store")]
	for _, event := range page.Events {
		s.history = append(s.history, event.Attributes)
	}
	slices.SortFunc(s.history, func(a, b order) int { return a.Number - b.Number })

	if answer, err = t.call(ctx, http.MethodGet, "/v1/rollups/demo_sales/"+shopKey, nil); err != nil {
		return s, err
	}
	var series struct{ Buckets []struct{ Count, Sum int } }
	if err := json.Unmarshal(answer, &series); err != nil {
		return s, retry.Permanent(err)
	}
	for _, bucket := range series.Buckets {
		s.count, s.sum = s.count+bucket.Count, s.sum+bucket.Sum
	}
	return s, nil
}
