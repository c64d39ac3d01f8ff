package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"regexp"
	"slices"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	pathVariable = "CROSSFADE_CONFIG"
	defaultPath  = "crossfade.yaml"
	maxFileBytes = 1 << 20
)

// Load reads and checks a config file. An empty path means the file that CROSSFADE_CONFIG names, else crossfade.yaml
// if it exists, else the defaults. The error has one line for each problem, and quotes nothing that may be secret.
func Load(path string) (*Config, error) {
	path = cmp.Or(path, os.Getenv(pathVariable))
	if path == "" {
		// Lstat, so that a link to a missing file is an error and not a tracker on the wrong store.
		if _, err := os.Lstat(defaultPath); errors.Is(err, fs.ErrNotExist) {
			return Default(), nil
		}
		path = defaultPath
	}
	data, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("read the config: %w", err)
	}
	return Parse(path, data)
}

// Default returns the config of a tracker on the embedded store, in the current directory, that listens on loopback.
func Default() *Config {
	c, _ := Parse("", nil) // an empty file is valid
	return c
}

func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is over the limit of 1 MiB", path)
	}
	return data, err
}

// Parse checks the text of a config file. Relative paths in it start at the directory of path.
func Parse(path string, data []byte) (*Config, error) {
	root, err := parseYAML(data)
	if err != nil {
		return nil, syntaxError(path, data, err)
	}
	// Zero is a valid value for this setting. The check methods fill in the other defaults.
	c := &Config{Migration: Migration{ShadowPercent: 10}}
	s := &source{file: path, places: map[any]place{}}
	s.decode(root, reflect.ValueOf(c).Elem(), place{line: 1})
	// Checking a half-read file would only report the same mistakes in other words.
	if len(s.problems) == 0 {
		c.check(s)
	}
	if err := s.err(); err != nil {
		return nil, err
	}
	return c, nil
}

// parseYAML returns the content of the only document, or nil if there is none.
func parseYAML(data []byte) (root *yaml.Node, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, err
		case isNull(document.Content[0]):
		case root != nil:
			return nil, errors.New("a second document starts here; remove the --- above")
		default:
			root = document.Content[0]
		}
	}
}

var yamlPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

// syntaxError finds the line of a syntax error, by parsing ever longer beginnings of the file. The parser itself names no line,
// or the one before the enclosing block.
func syntaxError(path string, data []byte, cause error) error {
	lines := slices.Collect(bytes.Lines(data))
	index := sort.Search(len(lines)-1, func(i int) bool {
		_, err := parseYAML(bytes.Join(lines[:i+1], nil))
		return err != nil && err.Error() == cause.Error()
	})
	message := yamlPrefix.ReplaceAllString(cause.Error(), "")
	switch line := string(lines[index]); {
	case strings.HasPrefix(message, "unknown anchor"): // the parser quotes the rest, which may be a password
		message = "unknown anchor; put a value that starts with * in quotes"
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		message += "; indent with spaces, not tabs"
	case strings.Contains(line, "\u00a0"):
		message += "; the line has a no-break space, so retype its spaces"
	case strings.Contains(line, "${"):
		message += `; inside { } or [ ], a value with ${NAME} needs quotes`
	}
	return fmt.Errorf("%s:%d: not valid YAML: %s", path, index+1, message)
}

// Override applies the flags of `tracker serve`, and checks them by the file's rules. An empty flag changes nothing.
func (c *Config) Override(listen, instance string) error {
	c.HTTP.Listen = cmp.Or(listen, c.HTTP.Listen)
	c.Instance = cmp.Or(instance, c.Instance)
	s := &source{places: map[any]place{&c.HTTP.Listen: {key: "--listen"}, &c.Instance: {key: "--instance"}}}
	c.HTTP.check(s)
	if instance != "" {
		s.match(&c.Instance, hostForm)
	}
	if len(s.problems) > 0 {
		return fmt.Errorf("%s %s", cmp.Or(s.problems[0].key, "http"), s.problems[0].message)
	}
	return nil
}
