package site

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/repotest"
)

// network is data centres that pass each write on at once, and keep no hints.
type network struct {
	files map[string]*embedded.Store
	// down pods do not answer. Cut ones do, but exchange no writes. Broken ones pass probes, and take no events.
	down, cut, broken sync.Map
	// apart holds the single links that are broken, as "from to".
	apart sync.Map
}

func has(set *sync.Map, name string) bool {
	_, found := set.Load(name)
	return found
}

// fakePod is the store as the pod that pick names has it.
type fakePod struct {
	*network
	pick func() (string, error)
}

func (n *network) Pod(name string) driver.Backend {
	return fakePod{n, func() (string, error) { return name, nil }}
}

func (p fakePod) file() (string, *embedded.Store, error) {
	name, err := p.pick()
	if err == nil && has(&p.down, name) {
		err = repotest.ErrInjected
	}
	return name, p.files[name], err
}

func (p fakePod) write(change func(*embedded.Store) error) error {
	from, _, err := p.file()
	for name, file := range p.files {
		if err == nil && (name == from || (!has(&p.down, name) && !has(&p.cut, name) && !has(&p.cut, from) && !has(&p.apart, from+" "+name))) {
			err = change(file)
		}
	}
	return err
}

func read[T any](p fakePod, get func(*embedded.Store) (T, error)) (value T, err error) {
	_, file, err := p.file()
	if err != nil {
		return value, err
	}
	return get(file)
}

func (p fakePod) Name() string { return "cassandra" }

func (p fakePod) Put(ctx context.Context, batch driver.Batch) error {
	if name, _ := p.pick(); has(&p.broken, name) {
		return repotest.ErrInjected
	}
	return p.write(func(s *embedded.Store) error { return s.Put(ctx, batch) })
}

func (p fakePod) Delete(ctx context.Context, entries []driver.Entry) error {
	return p.write(func(s *embedded.Store) error { return s.Delete(ctx, entries) })
}

func (p fakePod) Erase(ctx context.Context, extents []driver.Extent) error {
	return p.write(func(s *embedded.Store) error { return s.Erase(ctx, extents) })
}

func (p fakePod) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	slice, err := read(p, func(s *embedded.Store) (driver.Slice, error) { return s.Read(ctx, partition, r) })
	slice.Store = p.Name()
	return slice, err
}

func (p fakePod) Split(ctx context.Context, parts int) ([]driver.Span, error) {
	return read(p, func(s *embedded.Store) ([]driver.Span, error) { return s.Split(ctx, parts) })
}

func (p fakePod) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	return read(p, func(s *embedded.Store) (driver.ScanPage, error) { return s.Scan(ctx, span, cursor) })
}

func (p fakePod) Table() driver.Table { return &fakeTable{p} }

type fakeTable struct{ pod fakePod }

func (t fakeTable) Get(ctx context.Context, at driver.Address, field string) ([]byte, error) {
	return read(t.pod, func(s *embedded.Store) ([]byte, error) { return s.Table().Get(ctx, at, field) })
}

func (t fakeTable) Slice(ctx context.Context, at driver.Address, after string, limit int) ([]driver.Cell, error) {
	return read(t.pod, func(s *embedded.Store) ([]driver.Cell, error) { return s.Table().Slice(ctx, at, after, limit) })
}

func (t fakeTable) Set(ctx context.Context, at driver.Address, cells []driver.Cell, ttl time.Duration) error {
	return t.pod.write(func(s *embedded.Store) error { return s.Table().Set(ctx, at, cells, ttl) })
}

func (t fakeTable) Remove(ctx context.Context, at driver.Address, fields ...string) error {
	return t.pod.write(func(s *embedded.Store) error { return s.Table().Remove(ctx, at, fields...) })
}

func (t fakeTable) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (bool, error) {
	swapped, err := read(t.pod, func(s *embedded.Store) (bool, error) { return s.Table().Swap(ctx, at, field, old, next, ttl) })
	if !swapped || next == nil {
		return swapped, err
	}
	return true, t.Set(ctx, at, []driver.Cell{{Field: field, Value: next}}, ttl)
}

// fakeCluster is one process's connection to a network.
type fakeCluster struct {
	*network
	route atomic.Pointer[func() (string, error)]
}

func (c *fakeCluster) Use(names []string, refusal error) {
	c.route.Store(new(func() (string, error) { return c.firstUp(names, refusal) }))
}

func (n *network) firstUp(names []string, refusal error) (string, error) {
	for _, name := range names {
		if !has(&n.down, name) {
			return name, nil
		}
	}
	return "", errors.Join(refusal, repotest.ErrInjected)
}

func (c *fakeCluster) store() fakePod {
	return fakePod{c.network, func() (string, error) { return (*c.route.Load())() }}
}

func (c *fakeCluster) Nodes(context.Context, string) (all, up int) { return 1, 1 }
func (c *fakeCluster) AddPods(context.Context) error               { return nil }
func (c *fakeCluster) DropPods(context.Context, ...string) error   { return nil }

// switchable is a control server that can be cut off.
type switchable struct {
	driver.Table
	lost *atomic.Bool
}

func (t switchable) Get(ctx context.Context, at driver.Address, field string) ([]byte, error) {
	if t.lost.Load() {
		return nil, repotest.ErrInjected
	}
	return t.Table.Get(ctx, at, field)
}

func (t switchable) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (bool, error) {
	if t.lost.Load() {
		return false, repotest.ErrInjected
	}
	return t.Table.Swap(ctx, at, field, old, next, ttl)
}
