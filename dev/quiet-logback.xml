<!-- Keeps the log of Cassandra's tools out of their output. -->
<configuration><root level="OFF"/></configuration>
