package phase

import (
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/repository/composite"
)

// NewState returns the state of a site whose own tables are still empty.
func NewState(site string, c Config, now time.Time) State {
	s := State{Site: site, Generation: 1, Epoch: 1, Since: now, Layout: Layout{Retention: c.Retention}}
	for _, part := range c.Parts {
		// Servers wait for Advance, which init calls once their tables exist.
		part.Stage = Ready
		if part.Kind == Server {
			part.Stage = Announced
		}
		s.Layout.Parts = append(s.Layout.Parts, part)
		if part.Kind == DataCentre {
			s.addPod(part.Name, now)
		}
	}
	first := composite.Old
	if s.has(Keyspace) && !s.has(Server) {
		first = composite.New
		s.Position = At(Cassandra)
		s.Retired = true
		s.editPods(func(p *Pod) { p.Verified = now })
	}
	*s.Evidence(first) = Evidence{Backfilled: now, Verified: now}
	return s
}

// Reconfigure records a changed config, and says what changed and what must be done again.
// Blank lists the configured servers and keyspace that hold nothing of this site.
func (s State) Reconfigure(c Config, blank []Part, now time.Time) (State, []string, error) {
	r := reconfiguration{State: s, now: now}
	r.Layout.Parts = slices.Clone(s.Layout.Parts)
	for i, part := range r.Layout.Parts {
		if part.Stage != Dropped && s.matters(part) && !part.in(c.Parts) {
			r.drop(part)
			r.Layout.Parts[i].Stage = Dropped
		}
	}
	for _, part := range c.Parts {
		if s.matters(part) {
			r.add(part, part.in(blank))
		}
	}
	r.setRetention(c.Retention)
	if r.resetsCassandra && r.Cassandra != (Evidence{}) {
		if r.Rung == AllReads {
			r.refuse(At(SomeReads).Command(), "this change needs a new backfill, and until then reads need MySQL to fall back on")
		}
		r.say("this voids Cassandra's backfill and verification: reads stay on MySQL until both have run again")
	}
	if len(r.blockers) > 0 {
		return s, nil, &Refusal{r.blockers}
	}
	if r.resetsCassandra {
		r.reset(composite.New)
	}
	if r.Epoch != s.Epoch && s.Rung > MySQL && s.Rung < Cassandra {
		r.say("a backfill or verification that is under way starts again from nothing, and a follower must be restarted")
	}
	if len(r.changes) > 0 {
		r.Generation++
	}
	return r.State, r.changes, nil
}

// Recover returns the state to go on with after a restore of the control server has undone a later one. That restore
// also lost rows in MySQL, which is therefore incomplete, and lost the record of any debt.
func (s State) Recover(later State) State {
	later.Revision = max(s.Revision, later.Revision)
	later.Erasures = max(s.Erasures, later.Erasures)
	later.Generation++
	if later.Rung > MySQL {
		later.reset(composite.Old)
	}
	if later.Rung <= BothWrite {
		later.reset(composite.New)
	}
	return later
}

type reconfiguration struct {
	State
	now             time.Time
	changes         []string
	blockers        []Blocker
	resetsCassandra bool
}

func (r *reconfiguration) say(change string, args ...any) {
	r.changes = append(r.changes, fmt.Sprintf(change, args...))
}

func (r *reconfiguration) refuse(next, reason string, args ...any) {
	r.blockers = append(r.blockers, Blocker{GateConfig, fmt.Sprintf(reason, args...), next})
}

func (r *reconfiguration) drop(part Part) {
	r.say("dropped %s", part)
	switch {
	case part.Kind == Server && part.Stage == Ready:
		r.refuse("put it back in the config", "%s may hold the only copy of events until `migrator retire`", part)
	case part.Kind == Keyspace && r.Rung > MySQL:
		r.refuse("put it back in the config", "%s is in use in %s", part, r.Position)
	case part.Kind == DataCentre && r.Rung > MySQL:
		r.refuse("put it back in the config, or `migrator pods drop "+part.Name+"`", "the config lacks %s", part)
	case part.ofCassandra():
		r.Pods = nil // none is in use, so those of the config start afresh
	case part.Kind == Table && r.Rung == Cassandra:
		r.refuse("put it back in the config", "the way back needs %s until `migrator retire`", part)
	case part.Kind == Table:
		r.resetsCassandra = true
	}
}

func (r *reconfiguration) add(part Part, blank bool) {
	index := slices.IndexFunc(r.Layout.Parts, func(known Part) bool { return known.Key() == part.Key() })
	if index >= 0 && r.Layout.Parts[index].Stage != Dropped {
		if blank {
			r.emptied(r.Layout.Parts[index])
		}
		if part.Kind == DataCentre {
			r.addPod(part.Name, r.now)
		}
		return
	}
	if index >= 0 {
		r.Layout.Parts = slices.Delete(r.Layout.Parts, index, index+1)
	}
	part.Stage = Announced
	switch part.Kind {
	case Keyspace:
		part.Stage = Ready // unused until a gate has checked that every tracker has it
		r.say("added %s: restart each tracker with this config, then run `%s`", part, At(DualWrite).Command())
	case DataCentre:
		if r.addPod(part.Name, r.now).Stage == Serving {
			r.say("recorded %s", part)
		} else {
			r.say("added %s: restart each tracker with this config; they then fill it, and it serves once it is verified", part)
		}
	case Server:
		r.say("added %s: it takes writes once each tracker has been restarted with this config", part)
	case Index:
		for _, known := range r.Layout.Parts {
			if known.Kind == Index && known.Name == part.Name {
				r.refuse("give the changed index a new name", "%s was built with %s, and its entries would mix with those of %s", part, known.Definition, part.Definition)
			}
		}
		r.say("added %s: restart each tracker with this config, then `migrator backfill` builds it", part)
	case Table:
		if r.Rung == Cassandra {
			r.refuse("migrator backfill --reverse", "%s is new, and MySQL is no longer read in %s", part, r.Position)
		}
		r.resetsCassandra = true
		r.say("added %s: restart each tracker with this config", part)
	}
	r.Layout.Parts = append(r.Layout.Parts, part)
	r.Epoch++ // a job under way does not know the part
}

// emptied handles a recorded server or keyspace that has lost what init wrote to it.
func (r *reconfiguration) emptied(part Part) {
	switch {
	case part.Kind == Server && part.Stage == Ready:
		r.refuse("check its dsn, or restore it from a backup", "%s holds none of this site's tables", part)
	case part.Kind == Keyspace && r.Rung >= AllReads && !r.Retired:
		r.refuse("check the cassandra section, or restore it from a backup", "%s holds none of this site's tables, and %s reads only from there", part, r.Position)
	case part.Kind == Keyspace && r.Rung > MySQL && !r.Retired:
		r.resetsCassandra = true
		r.say("%s was recreated", part)
	}
}

// PurgeDelay is how long after a change of retention nothing is purged, so that a mistake can be undone.
const PurgeDelay = 24 * time.Hour

func (r *reconfiguration) setRetention(retention time.Duration) {
	former := r.Layout.Retention
	if retention == former {
		return
	}
	r.Layout.Retention, r.Layout.FormerRetention = retention, former
	r.Layout.RetentionSince = r.now
	r.Epoch++
	r.say("retention goes from %s to %s, and running trackers follow at once", retentionText(former), retentionText(retention))
	switch longer := former != 0 && (retention == 0 || retention > former); {
	case !longer:
		r.say("older events are hidden now, and purged from %s on", r.now.Add(PurgeDelay).UTC().Format(time.RFC3339))
	case r.Rung == Cassandra:
		r.say("events that are already in Cassandra still expire after %s", retentionText(former))
	default:
		r.resetsCassandra = true
	}
}
