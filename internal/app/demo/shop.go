package demo

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/repository/mysql"
	"github.com/crossfade/crossfade/repository/mysql/binlog"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

const customer, shopKey = "ada", "berlin"

type order struct {
	Number int    `json:"number"`
	Status string `json:"status"`
	Total  int    `json:"total"`
}

// shop is an application whose orders change after they were stored. Refund and remove return what they did.
type shop interface {
	place(context.Context, order) error
	refund(ctx context.Context, number int) (action string, err error)
	remove(ctx context.Context, number int) (action string, err error)
}

//go:embed orders.yaml
var ordersConfig []byte

func addSalesRollup(cfg *config.Config) error {
	added, err := config.Parse("orders.yaml", ordersConfig)
	if err == nil {
		cfg.Indexes, cfg.Rollups = append(cfg.Indexes, added.Indexes...), append(cfg.Rollups, added.Rollups...)
	}
	return err
}

// tableShop keeps its orders in a MySQL table of its own, and knows nothing of Crossfade.
type tableShop struct{ db *sql.DB }

var ordersMapping = oldtable.Mapping{Name: "demo_orders", UserID: "customer", Time: "placed_at", TypeValue: "order"}

// openTableShop maps the shop's table on the first server. It fails if that server's binary log cannot be followed.
func openTableShop(ctx context.Context, cfg *config.Config) (*tableShop, error) {
	server := cfg.MySQL.Servers[0]
	if server.Binlog == config.BinlogOff || server.Binlog == config.BinlogReplica {
		return nil, fmt.Errorf("%s has binlog: %s", server.Name, server.Binlog)
	}
	db, err := site.OpenPool(server)
	if err != nil {
		return nil, err
	}
	if err := checkLog(ctx, server, db); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	cfg.MySQL.Tables = append(cfg.MySQL.Tables, config.Table{Mapping: ordersMapping, Servers: []string{server.Name}})
	return &tableShop{db}, nil
}

func checkLog(ctx context.Context, server config.Server, db *sql.DB) error {
	database, err := oldtable.NewDatabase(oldtable.Options{Server: server.Name, Primary: db}, nil, nil)
	if err != nil {
		return err
	}
	log, err := site.NewLog(server, binlog.Options{Database: database, Primary: db})
	if err != nil {
		return err
	}
	return log.Check(ctx)
}

// create fails if the table exists, so the demo never changes a table that it did not make.
func (s *tableShop) create(ctx context.Context) error {
	_, err := s.db.ExecContext(ctx, "CREATE TABLE "+mysql.QuoteName(ordersMapping.Name)+` (number INT PRIMARY KEY, customer VARCHAR(20), placed_at DATETIME,
		demo_shop VARCHAR(20), status VARCHAR(20), total INT, KEY (customer, placed_at), KEY (demo_shop, placed_at))`)
	if err != nil {
		return fmt.Errorf("create the demo's table of orders: %w", err)
	}
	return nil
}

func (s *tableShop) place(ctx context.Context, o order) error {
	_, err := s.db.ExecContext(ctx, "INSERT INTO demo_orders VALUES (?, ?, UTC_TIMESTAMP(), ?, ?, ?)", o.Number, customer, shopKey, o.Status, o.Total)
	return err
}

func (s *tableShop) refund(ctx context.Context, number int) (string, error) {
	return s.run(ctx, fmt.Sprint("UPDATE demo_orders SET status = 'refunded', total = 0 WHERE number = ", number))
}

func (s *tableShop) remove(ctx context.Context, number int) (string, error) {
	return s.run(ctx, fmt.Sprint("DELETE FROM demo_orders WHERE number = ", number))
}

func (s *tableShop) run(ctx context.Context, statement string) (string, error) {
	_, err := s.db.ExecContext(ctx, statement)
	return statement, err
}

// apiShop sends its orders as events. It stands in where there is no binary log to follow.
type apiShop struct {
	traffic *traffic
	at      time.Time
}

func (s apiShop) place(ctx context.Context, o order) error {
	return s.send(ctx, o.Number, 1, fmt.Sprintf(`"status":%q,"total":%d`, o.Status, o.Total))
}

func (s apiShop) refund(ctx context.Context, number int) (string, error) {
	return fmt.Sprint("POST /v1/events, with a correction of order ", number), s.send(ctx, number, 2, `"status":"refunded","total":0`)
}

func (s apiShop) remove(ctx context.Context, number int) (string, error) {
	return fmt.Sprint("POST /v1/events, with a retraction of order ", number), s.send(ctx, number, 2, `"retracted":true`)
}

func (s apiShop) send(ctx context.Context, number, version int, more string) error {
	body := fmt.Appendf(nil, `{"id":"order-%d","user_id":%q,"time":%d,"type":"order","event_version":%d,"number":%[1]d,"demo_shop":%[5]q,%s}`,
		number, customer, s.at.UnixMilli(), version, shopKey, more)
	_, err := s.traffic.call(ctx, http.MethodPost, "/v1/events", body)
	return err
}
