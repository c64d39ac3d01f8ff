package oldtables

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"go.yaml.in/yaml/v3"

	wiring "github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// spied is a store that counts its calls, and lets a test act around them.
type spied struct {
	driver.Store
	reads, scanned atomic.Int64
	// Each of these that is set must make the call.
	aroundRead func(driver.Partition, func())
	aroundPut  func(driver.Batch, func())
	aroundScan func(driver.Span, func() driver.ScanPage)
	onSplit    func([]driver.Span)
}

func (s *spied) Read(ctx context.Context, p driver.Partition, r driver.Range) (slice driver.Slice, err error) {
	s.reads.Add(1)
	if s.aroundRead == nil {
		return s.Store.Read(ctx, p, r)
	}
	s.aroundRead(p, func() { slice, err = s.Store.Read(ctx, p, r) })
	return slice, err
}

func (s *spied) Put(ctx context.Context, batch driver.Batch) (err error) {
	if s.aroundPut == nil {
		return s.Store.Put(ctx, batch)
	}
	s.aroundPut(batch, func() { err = s.Store.Put(ctx, batch) })
	return err
}

func (s *spied) Split(ctx context.Context, parts int) ([]driver.Span, error) {
	spans, err := s.Store.Split(ctx, parts)
	if s.onSplit != nil {
		s.onSplit(spans)
	}
	return spans, err
}

func (s *spied) Scan(ctx context.Context, span driver.Span, cursor []byte) (page driver.ScanPage, err error) {
	scan := func() driver.ScanPage {
		page, err = s.Store.Scan(ctx, span, cursor)
		s.scanned.Add(int64(len(page.Entries)))
		return page
	}
	if s.aroundScan == nil {
		return scan(), err
	}
	s.aroundScan(span, scan)
	return page, err
}

// verifier is a site with the table clicks and a running follower, whose jobs run in the test's process.
type verifier struct {
	site
	wired *wiring.Site
	// worker runs its jobs on mysql and cassandra. The follower uses neither.
	worker           *reconcile.Worker
	mysql, cassandra *spied
	stopFollower     func()
}

func (s site) newVerifier(rows int, mapping string) *verifier {
	t := s.T
	t.Helper()
	s.east.addClicks(rows)
	s.dualWrite(onEast(mapping))
	text, err := yaml.Marshal(s.Config)
	must(t, err)
	cfg, err := config.Parse("crossfade.yaml", []byte(strings.Replace(string(text), "mysql:\n", "mysql:\n    tables: ["+onEast(mapping)+"]\n", 1)))
	must(t, err)
	stores, err := wiring.OpenStores(cfg)
	must(t, err)
	t.Cleanup(func() { stores.Close() })
	v := &verifier{site: s, wired: wiring.New(cfg, stores, slog.New(slog.DiscardHandler))}
	_, err = v.wired.Open(t.Context())
	must(t, err)
	v.stopFollower = sync.OnceFunc(periodic.Start(t.Context(), v.wired.Worker().LogTasks(func(error) {})...))
	t.Cleanup(v.stopFollower)
	v.reset()
	return v
}

// reset forgets the counts and the hooks.
func (v *verifier) reset() {
	v.worker = v.wired.Worker()
	v.mysql, v.cassandra = &spied{Store: v.worker.Stores[composite.Old]}, &spied{Store: v.worker.Stores[composite.New]}
	v.worker.Stores = [2]driver.Store{v.mysql, v.cassandra}
}

// change runs statements, and waits for the follower. Any goroutine may call it.
func (v *verifier) change(statements string) {
	_, err := v.east.ExecContext(v.T.Context(), statements)
	if err == nil {
		err = v.wired.Worker().AwaitFollowers(v.T.Context())
	}
	if err != nil {
		v.T.Errorf("%s: %v", statements, err)
	}
}

// unlogged makes a difference that nothing but a scan can find.
func unlogged(statements string) string {
	return "SET sql_log_bin = 0; " + statements + "; SET sql_log_bin = 1"
}

// withGap makes a change that the log shows without its rows.
func withGap(statement string) string {
	return "SET binlog_format = STATEMENT; " + statement + "; SET binlog_format = ROW"
}

func (v *verifier) copyAll() {
	v.T.Helper()
	_, err := v.worker.Backfill(v.T.Context(), composite.New, false)
	must(v.T, err)
	v.reset()
}

// verify expects a verdict and its findings, and then resets.
func (v *verifier) verify(options reconcile.VerifyOptions, want string, findings ...string) reconcile.Verdict {
	v.T.Helper()
	var found []string
	options.Found = func(f reconcile.Finding) error {
		found = append(found, strings.TrimSpace(fmt.Sprint(f.ID, " ", f.Kind, " ", strings.Join(f.Fields, ","))))
		return nil
	}
	verdict, err := v.worker.Verify(v.T.Context(), options)
	must(v.T, err)
	slices.Sort(found)
	equal(v.T, "the findings", found, findings)
	equal(v.T, "the verdict", verdict.Verdict, want)
	v.reset()
	return verdict
}

// betweenScans runs statements once the first scans of the early spans have ended, and before any other begins.
func (v *verifier) betweenScans(early func(driver.Span) bool, statements string) {
	v.callBetweenScans(early, func() { v.change(statements) })
}

func (v *verifier) callBetweenScans(early func(driver.Span) bool, call func()) {
	var left atomic.Int64
	changed := make(chan struct{})
	var once sync.Once
	v.worker.Parallel = 200
	for _, store := range []*spied{v.mysql, v.cassandra} {
		store.onSplit = func(spans []driver.Span) {
			for _, span := range spans {
				if early(span) {
					left.Add(1)
				}
			}
		}
		store.aroundScan = func(span driver.Span, scan func() driver.ScanPage) {
			if !early(span) && (span.Foreign || store == v.cassandra) {
				<-changed
			}
			if scan().Next == nil && early(span) && left.Add(-1) == 0 {
				once.Do(func() { call(); close(changed) })
			}
		}
	}
}
