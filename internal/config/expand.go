package config

import (
	"errors"
	"fmt"
	"os"
	"regexp"
)

// reference matches the escape $${, then ${NAME} and ${NAME:-default}, then any other ${, which is a mistake.
var reference = regexp.MustCompile(`\$\$\{|\$\{([A-Za-z_]\w*)(?:(:-)([^{}]*))?\}|\$\{`)

// expand replaces the references to environment variables in one value. What a variable holds is not expanded again.
func expand(text string) (expanded string, err error) {
	expanded = reference.ReplaceAllStringFunc(text, func(match string) string {
		switch match {
		case "$${":
			return "${"
		case "${":
			err = errors.New("write a variable as ${NAME} or ${NAME:-default}, and a literal ${ as $${")
			return ""
		}
		parts := reference.FindStringSubmatch(match)
		name, hasDefault, fallback := parts[1], parts[2] != "", parts[3]
		value, set := os.LookupEnv(name)
		if hasDefault && value == "" {
			return fallback
		}
		if !set && err == nil {
			err = fmt.Errorf("the environment variable %s is not set", name)
		}
		return value
	})
	return expanded, err
}
