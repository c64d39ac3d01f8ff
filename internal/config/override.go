package config

import (
	"cmp"
	"fmt"
)

// Override applies the flags of `tracker serve`, of which an empty one changes nothing, and checks them as the file's.
func (c *Config) Override(listen, instance string) error {
	c.HTTP.Listen, c.Instance = cmp.Or(listen, c.HTTP.Listen), cmp.Or(instance, c.Instance)
	s := &source{places: map[any]place{&c.HTTP.Listen: {key: "--listen"}, &c.Instance: {key: "--instance"}}}
	if c.HTTP.check(s); instance != "" {
		s.match(&c.Instance, hostForm)
	}
	if len(s.problems) > 0 {
		return fmt.Errorf("%s %s", cmp.Or(s.problems[0].key, "http"), s.problems[0].message)
	}
	return nil
}
