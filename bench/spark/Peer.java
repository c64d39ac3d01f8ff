import static org.apache.spark.sql.functions.sum;

import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.util.Scanner;
import javax.management.Attribute;
import javax.management.ObjectName;
import javax.management.remote.JMXConnectorFactory;
import javax.management.remote.JMXServiceURL;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;

/**
 * The peer of the benchmarks: Spark with the Cassandra connector, tuned. It stays up, so that its JVM is warm.
 *
 * <p>Arguments: Cassandra's host, port and JMX port, a keyspace, the Kafka brokers and a JDBC URL. Each line of input is
 * "JOB SOURCE EVENTS BATCH_BYTES" or "warn KIB", and is answered by "done SECONDS CPU_SECONDS DIFFERENCES".
 */
public class Peer {
  static final String CASSANDRA = "org.apache.spark.sql.cassandra";
  static final String[][] TABLES = {{"events", "user_id"}, {"by_click", "click_id"}, {"by_campaign", "campaign_id"}};
  static SparkSession spark;
  static String keyspace, brokers, jdbc;

  public static void main(String[] args) throws Exception {
    keyspace = args[3];
    brokers = args[4];
    jdbc = args[5];
    spark = SparkSession.builder().master("local[*]")
        .config("spark.ui.enabled", "false").config("spark.driver.host", "127.0.0.1").config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.sql.shuffle.partitions", "4").config("spark.sql.session.timeZone", "UTC")
        .config("spark.cassandra.connection.host", args[0]).config("spark.cassandra.connection.port", args[1])
        .config("spark.cassandra.output.batch.grouping.key", "replica_set")
        .config("spark.cassandra.input.fetch.sizeInRows", "5000").getOrCreate();
    spark.sparkContext().setLogLevel("ERROR");
    var system = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
    for (var input = new Scanner(System.in); input.hasNextLine(); ) {
      String[] words = input.nextLine().split(" ");
      long start = System.nanoTime(), cpu = system.getProcessCpuTime(), differences = 0;
      if (words[0].equals("warn")) {
        setWarningSize(args[2], Integer.parseInt(words[1]));
      } else {
        differences = run(words[0], words[1], Long.parseLong(words[2]), Integer.parseInt(words[3]));
      }
      System.out.println("done " + (System.nanoTime() - start) / 1e9 + " " + (system.getProcessCpuTime() - cpu) / 1e9 + " " + differences);
    }
    System.exit(0);
  }

  static long run(String job, String source, long events, int batchBytes) {
    Dataset<Row> rows = (job.equals("ingest") || job.equals("dual") ? fromKafka(source) : fromMySQL(source, events)).persist();
    if (job.equals("dual")) {
      rows.write().format("jdbc").option("url", jdbc).option("dbtable", "peer_events").option("batchsize", 2000).mode("append").save();
    }
    long differences = 0;
    for (String[] table : TABLES) {
      Dataset<Row> wanted = rows.select(table[1], "time", "id", "body");
      if (job.equals("verify")) {
        differences += differences(wanted, spark.read().format(CASSANDRA).option("keyspace", keyspace).option("table", table[0]).load(), table[1]);
      } else {
        wanted.write().format(CASSANDRA).option("keyspace", keyspace).option("table", table[0])
            .option("spark.cassandra.output.batch.size.bytes", batchBytes)
            .option("spark.cassandra.output.concurrent.writes", batchBytes < 10_000 ? 32 : 8).mode("append").save();
      }
    }
    rows.unpersist();
    return differences;
  }

  static Dataset<Row> fromKafka(String topic) {
    return spark.read().format("kafka").option("kafka.bootstrap.servers", brokers).option("subscribe", topic)
        .option("kafka.max.poll.records", "10000").load().selectExpr("cast(value as string) body")
        .selectExpr("body", "from_json(body, 'id string, user_id string, time timestamp, click_id string, campaign_id int') e").select("body", "e.*");
  }

  static Dataset<Row> fromMySQL(String table, long events) {
    return spark.read().format("jdbc").option("url", jdbc).option("dbtable", table).option("partitionColumn", "id")
        .option("lowerBound", 1).option("upperBound", events).option("numPartitions", 8).load()
        .selectExpr("visitor user_id", "created_at time", "cast(id as string) id", "click_id", "campaign_id",
            "to_json(struct(click_id, campaign_id, device, cost, keyword, url, country)) body");
  }

  static long differences(Dataset<Row> wanted, Dataset<Row> stored, String key) {
    String hash = "xxhash64(" + key + ", time, id, body) h";
    return wanted.selectExpr(hash, "1 n").union(stored.selectExpr(hash, "-1 n")).groupBy("h").agg(sum("n").as("n")).filter("n <> 0").count();
  }

  /** Only JMX changes this on a running server, and a restart would leave the server cold. */
  static void setWarningSize(String port, int kib) throws Exception {
    try (var jmx = JMXConnectorFactory.connect(new JMXServiceURL("service:jmx:rmi:///jndi/rmi://127.0.0.1:" + port + "/jmxrmi"))) {
      jmx.getMBeanServerConnection().setAttribute(new ObjectName("org.apache.cassandra.db:type=StorageService"), new Attribute("BatchSizeWarnThresholdInKiB", kib));
    }
  }
}
