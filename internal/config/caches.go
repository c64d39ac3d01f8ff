package config

// Cache is a named cache.
type Cache struct{}

func (c *Config) checkCaches(*source) {}
