package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gocql/gocql"

	"github.com/crossfade/crossfade/internal/config"
)

// keyspace is the check of Cassandra.
type keyspace struct {
	*config.Cassandra
	notes

	session *gocql.Session
	nodes   map[string]int // by data centre
	exists  bool
	copies  int // in all data centres
}

func (k *keyspace) check(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*answerTimeout)
	defer cancel()
	if err := k.connect(); err != nil {
		k.fail("connection", "%v", err).fix("check hosts, username, password and tls in the cassandra section")
		return
	}
	defer func() { go k.session.Close() }() // the driver's Close can deadlock
	for _, step := range []func(context.Context) error{k.checkNodes, k.checkReplication, k.checkPermissions, k.checkTables} {
		if err := step(ctx); err != nil {
			k.fail("connection", "%v", err).fix("mend that, and run the check again")
			return
		}
	}
}

// connect needs no keyspace. It speaks to one node, so that the system tables are all that node's.
func (k *keyspace) connect() error {
	encryption, err := k.TLS.Client()
	if err != nil {
		return err
	}
	for _, host := range k.Hosts {
		cluster := gocql.NewCluster(host)
		_, port, _ := net.SplitHostPort(host) // the config has checked it
		cluster.Port, _ = strconv.Atoi(port)
		cluster.ProtoVersion, cluster.NumConns, cluster.Consistency, cluster.DisableInitialHostLookup = 4, 1, gocql.One, true
		cluster.ConnectTimeout, cluster.Logger = 5*time.Second, log.New(io.Discard, "", 0)
		if k.Username != "" {
			cluster.Authenticator = gocql.PasswordAuthenticator{Username: k.Username, Password: k.Password}
		}
		if encryption != nil {
			cluster.SslOpts = &gocql.SslOptions{Config: encryption}
		}
		session, hostErr := cluster.CreateSession()
		if k.session = session; hostErr == nil {
			return nil
		}
		err = errors.Join(err, fmt.Errorf("%s: %w", host, hostErr))
	}
	return err
}

func (k *keyspace) checkNodes(ctx context.Context) error {
	k.nodes = map[string]int{}
	seen := map[string]bool{}
	for _, table := range []string{"local", "peers"} {
		rows := k.session.Query("SELECT data_center, release_version FROM system." + table).WithContext(ctx).Iter()
		for centre, version := "", ""; rows.Scan(&centre, &version); {
			k.nodes[centre]++
			seen[version] = true
		}
		if err := rows.Close(); err != nil {
			return err
		}
	}
	k.ok("connection", "the nodes by data centre are %s", byCentre(k.nodes))
	switch versions := slices.Sorted(maps.Keys(seen)); {
	case len(versions) > 1:
		k.warn("version", "the nodes run %s", strings.Join(versions, " and ")).fix("finish the upgrade before `migrator init` changes the schema")
	case isOlder(strings.Join(versions, ""), 5, 0):
		k.warn("version", "the nodes run %s, on which Crossfade is not tested", strings.Join(versions, "")).fix("upgrade to Cassandra 5")
	default:
		k.ok("version", "the nodes run %s", versions[0])
	}
	return nil
}

func byCentre(counts map[string]int) string {
	var parts []string
	for _, centre := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s: %d", centre, counts[centre]))
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func (k *keyspace) checkReplication(ctx context.Context) error {
	local := k.LocalDC
	if centres := slices.Collect(maps.Keys(k.nodes)); local == "" && len(centres) == 1 {
		local = centres[0]
	}
	if k.nodes[local] == 0 {
		k.fail("replication", "local_dc must name one of the data centres %s", byCentre(k.nodes)).fix("set cassandra.local_dc")
		return nil
	}
	copies, err := k.storedReplication(ctx)
	switch {
	case err != nil:
		return err
	case k.exists && len(k.Replication) > 0 && !maps.Equal(copies, k.Replication):
		k.fail("replication", "the keyspace has %s, and the config %s", byCentre(copies), byCentre(k.Replication)).
			fix("correct cassandra.replication, or ALTER KEYSPACE and run a full repair")
	case !k.exists && len(k.Replication) > 0:
		copies = k.Replication
	case !k.exists:
		copies = map[string]int{local: min(3, k.nodes[local])}
	}
	fits := true
	for centre, n := range copies {
		k.copies += n
		fits = fits && n <= k.nodes[centre]
	}
	switch {
	case !fits || copies[local] == 0:
		k.fail("replication", "%s does not fit the nodes %s, of which %s is local", byCentre(copies), byCentre(k.nodes), local).
			fix("give the local data centre replicas, and none more than it has nodes")
	case copies[local] < 3:
		k.warn("replication", "with %s, reads and writes fail while one node is down, and a single copy is lost with its disk", byCentre(copies)).
			fix("for production, use 3 replicas on 3 or more nodes")
	default:
		k.ok("replication", "%s outlasts the loss of a node", byCentre(copies))
	}
	return nil
}

func (k *keyspace) storedReplication(ctx context.Context) (copies map[string]int, err error) {
	var settings map[string]string
	var durable bool
	err = k.session.Query("SELECT replication, durable_writes FROM system_schema.keyspaces WHERE keyspace_name = ?", k.Keyspace).WithContext(ctx).Scan(&settings, &durable)
	if k.exists = err == nil; errors.Is(err, gocql.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if !durable {
		k.fail("durability", "the keyspace skips the commit log, so a crash loses acknowledged events").fix(`ALTER KEYSPACE "%s" WITH durable_writes = true;`, k.Keyspace)
	}
	if !strings.HasSuffix(settings["class"], "NetworkTopologyStrategy") {
		k.warn("replication", "the keyspace ignores racks and data centres").fix("ALTER KEYSPACE to NetworkTopologyStrategy before adding nodes, and run a full repair")
	}
	copies = map[string]int{}
	for centre := range k.nodes {
		if n, _ := strconv.Atoi(cmp.Or(settings[centre], settings["replication_factor"])); n > 0 {
			copies[centre] = n
		}
	}
	return copies, nil
}
