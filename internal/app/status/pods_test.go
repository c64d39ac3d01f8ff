package status

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/pods"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// cluster's pods exchange writes only where they share a file.
type cluster struct {
	pods.Cluster
	files map[string]*embedded.Store
}

func (c cluster) Pod(name string) driver.Backend              { return c.files[name] }
func (c cluster) Use([]string, error)                         {}
func (c cluster) Nodes(context.Context, string) (all, up int) { return 3, 2 }

func TestPodsShowWhatWasMeasured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		open := func() *embedded.Store {
			file, err := embedded.Open(filepath.Join(t.TempDir(), "pod"))
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = file.Close() })
			return file
		}
		shared, now := open(), time.Now()
		c := cluster{files: map[string]*embedded.Store{"east": shared, "west": shared, "north": open()}}
		from := pods.New(&config.Cassandra{Replication: map[string]int{"east": 3, "west": 3, "north": 3}}, c)
		state := phase.State{Pods: []phase.Pod{
			{Name: "east", Stage: phase.Serving, Verified: now}, {Name: "west", Stage: phase.Serving, Differs: true}, {Name: "north", Stage: phase.Away},
		}}
		lease := func(name, role string, renewed time.Time) control.Lease {
			return control.Lease{Report: phase.Report{Instance: name, Reach: phase.Reach{Pod: "east"}}, Role: role, Renewed: renewed}
		}
		leases := []control.Lease{lease("live", control.RoleServe, now), lease("silent", control.RoleServe, now.Add(-time.Minute)), lease("command", "import", now)}

		var s Status
		s.addPods(t.Context(), from, phase.State{Pods: state.Pods[:1]}, leases)
		if s.Pods != nil || s.LoseTwo != nil {
			t.Fatalf("a site in one pod shows %+v", s.Pods)
		}
		s.addPods(t.Context(), from, state, leases)
		if east, north := s.Pods[0], s.Pods[2]; !slices.Equal(east.Trackers, []string{"live"}) || east.Delay == nil || north.Delay != nil {
			t.Errorf("the pods are %+v", s.Pods)
		}
		var text strings.Builder
		s.Print(&text)
		for _, want := range []string{
			"ago; nodes up 2/3, replicas 3, trackers 1", "differs; nodes", "not verified; nodes",
			"delay: 0 ms from west, nothing arrives from north", "no: 2 of 3 pods serve",
		} {
			if !strings.Contains(text.String(), want) {
				t.Errorf("%q is not in\n%s", want, &text)
			}
		}
	})
}
