package reconcile

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/crossfade/crossfade/internal/migration/phase"
)

// ServerProgress is one server's part of a job. A store that has no servers goes by its own name.
type ServerProgress struct {
	Server    string `json:"server"`
	Spans     int    `json:"spans"`
	SpansDone int    `json:"spans_done"`
	Scanned   int64  `json:"scanned"`
	Estimate  int64  `json:"estimate"`
}

func (p plan) byServer(checkpoints []*checkpointDoc) (servers []ServerProgress) {
	reached := make(map[string]checkpoint, len(checkpoints))
	for _, d := range checkpoints {
		reached[d.Field] = d.Value
	}
	for index, t := range p.Tasks {
		name := cmp.Or(t.Server, phase.StoreName(t.Side))
		at, known := slices.BinarySearchFunc(servers, name, func(s ServerProgress, name string) int { return strings.Compare(s.Server, name) })
		if !known {
			servers = slices.Insert(servers, at, ServerProgress{Server: name})
		}
		server, c := &servers[at], reached[strconv.Itoa(index)]
		server.Spans++
		server.Scanned += c.Scanned
		server.Estimate += t.Rows
		if c.Done {
			server.SpansDone++
		}
	}
	return servers
}
