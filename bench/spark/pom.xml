<!-- The jars that Peer.java runs on. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>crossfade</groupId>
  <artifactId>spark-peer</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency><groupId>org.apache.spark</groupId><artifactId>spark-sql_2.12</artifactId><version>3.5.10</version></dependency>
    <dependency><groupId>org.apache.spark</groupId><artifactId>spark-sql-kafka-0-10_2.12</artifactId><version>3.5.10</version></dependency>
    <dependency><groupId>com.datastax.spark</groupId><artifactId>spark-cassandra-connector_2.12</artifactId><version>3.5.1</version></dependency>
    <dependency><groupId>com.mysql</groupId><artifactId>mysql-connector-j</artifactId><version>9.4.0</version></dependency>
  </dependencies>
</project>
