package config

// Alerts says when a rollup looks wrong, and whom to tell.
type Alerts struct{}

func (c *Config) checkAlerts(*source) {}
