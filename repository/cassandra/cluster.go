package cassandra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gocql/gocql"
	"golang.org/x/sync/errgroup"
)

// cluster is a short-lived view of the whole cluster through one node. It needs no keyspace.
type cluster struct {
	session   *gocql.Session
	addresses map[string][]string // of the nodes, by data centre
	localDC   string
}

// ErrPartitioner marks a cluster whose partitioner is not Murmur3. Scans assume Murmur3's tokens, and would miss rows.
var ErrPartitioner = errors.New("only a cluster with the Murmur3Partitioner can be used")

// visit connects to one node and counts the others.
func visit(ctx context.Context, options Options) (*cluster, error) {
	if len(options.Replication) > 1 && len(options.Hosts) > 1 {
		return visitFastest(ctx, options)
	}
	recorder := &hostRecorder{hosts: map[string]*gocql.HostInfo{}}
	config := driverConfig(options)
	config.NumConns = 1
	config.HostFilter = recorder
	session, err := createSession(ctx, config)
	if err != nil {
		return nil, err
	}
	c := &cluster{session: session, addresses: recorder.addresses(), localDC: options.LocalDC}
	if err := c.checkPartitioner(ctx); err != nil {
		c.close()
		return nil, err
	}
	if options.counted != nil {
		options.counted(c.nodeCounts())
	}
	return c, nil
}

// visitFastest tries the hosts concurrently. The driver tries them in turn, and would time out on each host of a lost pod.
func visitFastest(ctx context.Context, options Options) (*cluster, error) {
	const headStart = 250 * time.Millisecond
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var fastest atomic.Pointer[cluster]
	var attempts errgroup.Group
	for _, i := range rand.Perm(len(options.Hosts)) {
		one := options
		one.Hosts = options.Hosts[i : i+1]
		turn, endTurn := context.WithTimeout(ctx, headStart)
		attempts.Go(func() error {
			defer endTurn()
			c, err := visit(ctx, one)
			if err != nil {
				return err
			}
			if !fastest.CompareAndSwap(nil, c) {
				c.close()
			}
			cancel()
			return nil
		})
		<-turn.Done()
		if ctx.Err() != nil {
			break
		}
	}
	err := attempts.Wait()
	if c := fastest.Load(); c != nil {
		return c, nil
	}
	return nil, err
}

func (c *cluster) nodeCounts() map[string]int {
	counts := map[string]int{}
	for dc, addresses := range c.addresses {
		counts[dc] = len(addresses)
	}
	return counts
}

func (c *cluster) checkPartitioner(ctx context.Context) error {
	var name string
	err := c.session.Query("SELECT partitioner FROM system.local").WithContext(ctx).Scan(&name)
	if err == nil && !strings.HasSuffix(name, "Murmur3Partitioner") {
		return fmt.Errorf("%w, and this one has %s", ErrPartitioner, name)
	}
	return err
}

// survey visits the cluster and settles which data centre is local.
func survey(ctx context.Context, options Options) (*cluster, error) {
	c, err := visit(ctx, options)
	if err != nil {
		return nil, err
	}
	switch {
	case c.localDC != "":
		err = c.checkDataCentre("local_dc", c.localDC)
	case len(c.addresses) == 1:
		c.localDC = c.dataCentres()[0]
	default:
		err = fmt.Errorf("the cluster has several data centres: set local_dc to one of %q", c.dataCentres())
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// close does not wait, because the driver's Close can deadlock.
func (c *cluster) close() { go c.session.Close() }

func (c *cluster) dataCentres() []string { return slices.Sorted(maps.Keys(c.addresses)) }

func (c *cluster) checkDataCentre(setting, name string) error {
	if len(c.addresses[name]) == 0 {
		return fmt.Errorf("%s names the data centre %q, but the cluster has only %q", setting, name, c.dataCentres())
	}
	return nil
}

// Keyspace is how a keyspace is stored. It is the zero value for one that does not exist.
type Keyspace struct {
	// Copies is by data centre.
	Copies        map[string]int
	Strategy      string
	DurableWrites bool
}

func (c *cluster) keyspace(ctx context.Context, name string) (k Keyspace, err error) {
	var settings map[string]string
	err = c.session.Query("SELECT replication, durable_writes FROM system_schema.keyspaces WHERE keyspace_name = ?", name).
		WithContext(ctx).Scan(&settings, &k.DurableWrites)
	if errors.Is(err, gocql.ErrNotFound) {
		return k, nil
	}
	if err != nil {
		return k, err
	}
	k.Copies, k.Strategy = map[string]int{}, settings["class"]
	// A data centre that has no node left still counts towards a quorum.
	for _, dc := range slices.AppendSeq(c.dataCentres(), maps.Keys(settings)) {
		n, _ := strconv.Atoi(cmp.Or(settings[dc], settings["replication_factor"]))
		if n > 0 && dc != "replication_factor" && dc != "class" {
			k.Copies[dc] = n
		}
	}
	return k, nil
}

// setting returns one of the node's settings, or "" if it cannot be read.
func (c *cluster) setting(ctx context.Context, name string) (value string) {
	_ = c.session.Query("SELECT value FROM system_views.settings WHERE name = ?", name).WithContext(ctx).Scan(&value)
	return value
}

const defaultBatchBytes = 5 << 10

// batchBytes returns the size above which the node warns of a batch, or the default if its settings cannot be read.
func (c *cluster) batchBytes(ctx context.Context) int {
	kibibytes := func(setting string) int {
		n, _ := strconv.Atoi(c.setting(ctx, setting))
		return n
	}
	limit := min(kibibytes("batch_size_warn_threshold_in_kb"), kibibytes("batch_size_fail_threshold_in_kb"))
	return min(cmp.Or(limit<<10, defaultBatchBytes), partitionBatchBytes)
}

// listedRows returns the most values that the node's guardrails let an IN have, or zero if they cannot be read.
func (c *cluster) listedRows(ctx context.Context) int {
	rows := math.MaxInt
	for _, level := range []string{"warn", "fail"} {
		if n, _ := strconv.Atoi(c.setting(ctx, "in_select_cartesian_product_"+level+"_threshold")); n >= 0 { // -1 is no limit
			rows = min(rows, n)
		}
	}
	return rows
}

// hostRecorder is a host filter that notes every node and lets the driver connect only to the first.
type hostRecorder struct {
	mu    sync.Mutex
	first string
	hosts map[string]*gocql.HostInfo // by id
}

func (c *hostRecorder) Accept(host *gocql.HostInfo) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.first = cmp.Or(c.first, host.HostID())
	c.hosts[host.HostID()] = host
	return host.HostID() == c.first
}

func (c *hostRecorder) addresses() map[string][]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	addresses := map[string][]string{}
	for _, host := range c.hosts {
		addresses[host.DataCenter()] = append(addresses[host.DataCenter()], net.JoinHostPort(host.ConnectAddress().String(), strconv.Itoa(host.Port())))
	}
	return addresses
}

// Survey is a look at a cluster that changes nothing, and needs neither the keyspace nor a local data centre.
type Survey struct {
	// Session speaks to one node, so the system tables are all that node's.
	Session *gocql.Session
	// Nodes counts them by data centre.
	Nodes    map[string]int
	Keyspace Keyspace
	// CommitLogSync is that node's commitlog_sync, or empty if the account may not see it.
	CommitLogSync string
}

// OpenSurvey connects as a Store would.
func OpenSurvey(ctx context.Context, options Options) (*Survey, error) {
	c, err := visit(ctx, options)
	if err != nil {
		return nil, err
	}
	c.session.SetConsistency(gocql.One) // a cluster that lacks a quorum can still be looked at
	keyspace, err := c.keyspace(ctx, options.Keyspace)
	if err != nil {
		c.close()
		return nil, err
	}
	return &Survey{Session: c.session, Nodes: c.nodeCounts(), Keyspace: keyspace, CommitLogSync: c.setting(ctx, "commitlog_sync")}, nil
}

// Close ends the session. It does not wait, because the driver's Close can deadlock.
func (s *Survey) Close() { go s.Session.Close() }
