package config

// Rollup sums an attribute over time, for each value of an index.
type Rollup struct{}

func (c *Config) checkRollups(*source) {}
