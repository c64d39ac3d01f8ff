// Package config reads the configuration file that all three commands share.
//
// To add a setting, give it a field with a yaml tag here, and its default and rules in its section's check method.
// A check reports a problem by passing the field's address to source.errorf, which knows the key and its line.
package config

// Config is the whole file, with defaults filled in.
type Config struct {
	// Path is the file that was read, or empty if there was none.
	Path string `yaml:"-"`

	// Instance names this tracker in status and in `migrator phase --instances`. It defaults to the host name.
	Instance  string     `yaml:"instance"`
	HTTP      HTTP       `yaml:"http"`
	Embedded  Embedded   `yaml:"embedded"`
	Events    Events     `yaml:"events"`
	Retention Duration   `yaml:"retention"`
	Kafka     *Kafka     `yaml:"kafka"`
	MySQL     *MySQL     `yaml:"mysql"`
	Cassandra *Cassandra `yaml:"cassandra"`
	Indexes   []Index    `yaml:"indexes"`
	Migration Migration  `yaml:"migration"`
	Rollups   []Rollup   `yaml:"rollups"`
	Alerts    Alerts     `yaml:"alerts"`
	Caches    []Cache    `yaml:"caches"`
}

// HTTP configures the tracker's API.
type HTTP struct {
	Listen string `yaml:"listen"`
	// Hosts lists the names, beside localhost, that a request arriving on loopback may be addressed to, as by a proxy.
	Hosts []string `yaml:"hosts"`
	TLS   *TLS     `yaml:"tls"`
	// Tokens may be left out only on loopback, and anyone may then do anything.
	Tokens *Tokens `yaml:"tokens"`
}

// Embedded configures the store that is used when neither MySQL nor Cassandra is set.
type Embedded struct {
	Path string `yaml:"path"`
}

// Events says how producers' records map to events.
type Events struct {
	Fields Fields `yaml:"fields"`
}

// Fields lists the names or dotted paths that each reserved field is read from. The first one present wins.
// It converts to events.Fields.
type Fields struct {
	ID        []string `yaml:"id"`
	UserID    []string `yaml:"user_id"`
	Time      []string `yaml:"time"`
	Type      []string `yaml:"type"`
	Version   []string `yaml:"event_version"`
	Retracted []string `yaml:"retracted"`
}

// Kafka configures the consumer group and the topic that POST produces to, which is the first.
type Kafka struct {
	Brokers         []string `yaml:"brokers"`
	Topics          []string `yaml:"topics"`
	Group           string   `yaml:"group"`
	DeadLetterTopic string   `yaml:"dead_letter_topic"`
	TLS             *TLS     `yaml:"tls"`
	SASL            *SASL    `yaml:"sasl"`
}

// MySQL lists the servers that events are spread over.
type MySQL struct {
	Servers []Server `yaml:"servers"`
	// Control names the server that holds the migration's state. It defaults to the first.
	Control string `yaml:"control"`
	// Tables lists the user's old tables, which are only ever read.
	Tables []Table `yaml:"tables"`
}

// Server is one MySQL server.
type Server struct {
	Name string `yaml:"name"`
	DSN  string `yaml:"dsn"`
	TLS  *TLS   `yaml:"tls"`
	// Replica is the DSN of a read replica, on which old tables are scanned.
	Replica string `yaml:"replica"`
}

// Index is a lookup by one attribute.
type Index struct {
	Name string `yaml:"name"`
	// Field is the attribute's name or dotted path. It defaults to Name.
	Field string `yaml:"field"`
	// Bucket splits a busy value's partition in Cassandra by time.
	Bucket Duration `yaml:"bucket"`
}

// Migration tunes how the stores are compared while both are written.
type Migration struct {
	// ShadowPercent is the share of reads that are also asked of the other store. It defaults to 10.
	ShadowPercent float64 `yaml:"shadow_percent"`
}
