import com.datastax.oss.driver.api.core.CqlSession;
import com.datastax.oss.driver.api.core.cql.BatchStatement;
import com.datastax.oss.driver.api.core.cql.BatchType;
import com.datastax.oss.driver.api.core.cql.BatchableStatement;
import com.datastax.oss.driver.api.core.cql.BoundStatement;
import com.datastax.oss.driver.api.core.cql.PreparedStatement;
import com.datastax.oss.driver.api.core.cql.Statement;
import com.datastax.oss.driver.api.core.metadata.TokenMap;
import com.datastax.oss.driver.api.core.metadata.token.Token;
import com.fasterxml.jackson.core.io.JsonStringEncoder;
import io.debezium.embedded.Connect;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import java.net.InetSocketAddress;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Scanner;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * The peer of the follower: Debezium's embedded engine, which keeps three Cassandra tables equal to the MySQL table
 * clicks. It stays up, so that its JVM is warm.
 *
 * <p>Arguments: Cassandra's host and port, a keyspace, MySQL's host, port, user and database, and a folder for offsets.
 * The input "start WRITES" starts an engine, and is answered by "reading" when its first records arrive. The input "stop"
 * is answered by "stopped". Any failure ends the process.
 */
public class Peer {
  /** Whether rows are sent one by one, in a batch for each partition, or in batches for each set of replicas. */
  enum Writes { single, partition, replicas }

  record Table(String column, PreparedStatement insert, PreparedStatement delete) {}

  record Row(int table, Object partition, long time, long id) {}

  record Write(int table, Token token, BoundStatement statement, int bytes) {}

  static final String[] BODY = {"click_id", "campaign_id", "device", "cost", "keyword", "url", "country"};
  // Cassandra warns of a batch over 5 KiB, unless it has only one partition.
  static final int MIXED_BYTES = 5000, PARTITION_BYTES = 64_000, ROW_OVERHEAD = 70;
  static final List<Table> tables = new ArrayList<>();
  static CqlSession session;
  static TokenMap tokens;

  public static void main(String[] args) throws Exception {
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
    session = CqlSession.builder().addContactPoint(new InetSocketAddress(args[0], Integer.parseInt(args[1])))
        .withLocalDatacenter("datacenter1").withKeyspace(args[2]).build();
    tokens = session.getMetadata().getTokenMap().orElseThrow();
    for (String[] names : new String[][] {{"events", "user_id", "visitor"}, {"by_click", "click_id", "click_id"}, {"by_campaign", "campaign_id", "campaign_id"}}) {
      tables.add(new Table(names[2], session.prepare("INSERT INTO %s (%s, time, id, body) VALUES (?, ?, ?, ?)".formatted(names[0], names[1])),
          session.prepare("DELETE FROM %s WHERE %s = ? AND time = ? AND id = ?".formatted(names[0], names[1]))));
    }
    for (var input = new Scanner(System.in); input.hasNextLine(); ) {
      var engine = newEngine(settings(args), Writes.valueOf(input.nextLine().split(" ")[1]));
      var thread = new Thread(engine);
      thread.start();
      input.nextLine();
      engine.close();
      thread.join();
      System.out.println("stopped");
    }
    System.exit(0);
  }

  static Properties settings(String[] args) {
    var p = new Properties();
    p.put("name", "peer");
    p.put("topic.prefix", "peer");
    p.put("connector.class", "io.debezium.connector.mysql.MySqlConnector");
    p.put("database.hostname", args[3]);
    p.put("database.port", args[4]);
    p.put("database.user", args[5]);
    p.put("database.password", "");
    p.put("database.ssl.mode", "disabled");
    p.put("database.server.id", Integer.toString(ThreadLocalRandom.current().nextInt(1 << 20, 1 << 30)));
    p.put("database.include.list", args[6]);
    p.put("table.include.list", args[6] + ".clicks");
    p.put("snapshot.locking.mode", "none");
    p.put("offset.storage", "org.apache.kafka.connect.storage.FileOffsetBackingStore");
    p.put("offset.storage.file.filename", args[7] + "/offsets");
    p.put("offset.flush.interval.ms", "1000");
    p.put("schema.history.internal", "io.debezium.storage.file.history.FileSchemaHistory");
    p.put("schema.history.internal.file.filename", args[7] + "/schemas");
    p.put("schema.history.internal.store.only.captured.tables.ddl", "true");
    p.put("schema.history.internal.store.only.captured.databases.ddl", "true");
    // The rest is for speed: large batches, no waiting, and no work whose result the sink does not use.
    p.put("max.batch.size", "32768");
    p.put("max.queue.size", "131072");
    p.put("poll.interval.ms", "5");
    p.put("record.processing.threads", "1");
    p.put("include.schema.changes", "false");
    p.put("tombstones.on.delete", "false");
    p.put("extended.headers.enabled", "false");
    p.put("statistics.metrics.enabled", "false");
    return p;
  }

  /** The format Connect hands over the connector's own records, with no conversion to JSON. */
  static DebeziumEngine<ChangeEvent<SourceRecord, SourceRecord>> newEngine(Properties settings, Writes writes) {
    var reading = new AtomicBoolean();
    return DebeziumEngine.create(Connect.class).using(settings).notifying((records, committer) -> {
      if (records.isEmpty()) {
        return;
      }
      if (!reading.getAndSet(true)) {
        System.out.println("reading");
      }
      send(statements(lastWrites(records), writes), writes == Writes.replicas ? 128 : 512);
      committer.markProcessed(records.get(records.size() - 1)); // its offset covers those before it
      committer.markBatchFinished();
    }).using((success, message, error) -> {
      if (!success) {
        fail(new IllegalStateException(message, error));
      }
    }).build();
  }

  /** Keeps only the last write to each row, so that the writes may be sent in any order. A plain update is one insert a table. */
  static List<Write> lastWrites(List<ChangeEvent<SourceRecord, SourceRecord>> records) {
    Map<Row, String> bodies = new HashMap<>(8 * records.size());
    for (var record : records) {
      var change = (Struct) record.value().value();
      Struct before = change.getStruct("before"), after = change.getStruct("after");
      if (before != null) {
        put(bodies, before, null);
      }
      if (after != null) {
        put(bodies, after, body(after));
      }
    }
    var writes = new ArrayList<Write>(bodies.size());
    bodies.forEach((row, body) -> {
      Table table = tables.get(row.table);
      Instant time = Instant.ofEpochMilli(row.time);
      String id = Long.toString(row.id);
      BoundStatement statement = body == null ? table.delete.bind(row.partition, time, id) : table.insert.bind(row.partition, time, id, body);
      writes.add(new Write(row.table, tokens.newToken(statement.getRoutingKey()), statement, ROW_OVERHEAD + (body == null ? 0 : body.length())));
    });
    return writes;
  }

  /** A null body removes the rows. */
  static void put(Map<Row, String> bodies, Struct click, String body) {
    long time = click.getInt64("created_at"), id = click.getInt64("id");
    for (int table = 0; table < tables.size(); table++) {
      Object partition = click.get(tables.get(table).column);
      if (partition != null) {
        bodies.put(new Row(table, partition, time, id), body);
      }
    }
  }

  static String body(Struct click) {
    var text = new StringBuilder(256);
    for (String column : BODY) {
      text.append(text.isEmpty() ? "{\"" : ",\"").append(column).append("\":");
      Object value = click.get(column);
      if (value instanceof String string) {
        JsonStringEncoder.getInstance().quoteAsString(string, text.append('"'));
        text.append('"');
      } else {
        text.append(value);
      }
    }
    return text.append('}').toString();
  }

  static List<Statement<?>> statements(List<Write> writes, Writes how) {
    var statements = new ArrayList<Statement<?>>();
    if (how == Writes.single) {
      writes.forEach(write -> statements.add(write.statement));
      return statements;
    }
    writes.sort(Comparator.comparingInt(Write::table).thenComparing(Write::token));
    Map<Object, List<Write>> small = new HashMap<>();
    for (int from = 0, to = 0; from < writes.size(); from = to) {
      Write first = writes.get(from);
      int bytes = 0;
      while (to < writes.size() && writes.get(to).table == first.table && writes.get(to).token.equals(first.token)) {
        bytes += writes.get(to++).bytes;
      }
      if (how == Writes.partition || bytes > MIXED_BYTES) {
        batch(writes.subList(from, to), PARTITION_BYTES, statements);
      } else {
        small.computeIfAbsent(tokens.getReplicas(session.getKeyspace().orElseThrow(), first.token), replicas -> new ArrayList<>()).addAll(writes.subList(from, to));
      }
    }
    small.values().forEach(group -> batch(group, MIXED_BYTES, statements));
    return statements;
  }

  static void batch(List<Write> writes, int limit, Collection<Statement<?>> into) {
    for (int next = 0; next < writes.size(); ) {
      var parts = new ArrayList<BatchableStatement<?>>();
      int bytes = 0;
      do {
        bytes += writes.get(next).bytes;
        parts.add(writes.get(next++).statement);
      } while (next < writes.size() && bytes + writes.get(next).bytes <= limit);
      into.add(parts.size() == 1 ? parts.get(0) : BatchStatement.newInstance(BatchType.UNLOGGED, parts));
    }
  }

  /** Returns once all is written. The driver's timestamps only rise, so a later call's writes win. */
  static void send(List<Statement<?>> statements, int inFlight) throws InterruptedException {
    var free = new Semaphore(inFlight);
    for (Statement<?> statement : statements) {
      free.acquire();
      session.executeAsync(statement).whenComplete((result, error) -> {
        if (error != null) {
          fail(error);
        }
        free.release();
      });
    }
    free.acquire(inFlight);
  }

  static void fail(Throwable error) {
    error.printStackTrace();
    Runtime.getRuntime().halt(1);
  }
}
