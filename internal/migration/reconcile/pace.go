package reconcile

import "github.com/crossfade/crossfade/internal/migration/job"

// Pace is for another package's work, which must obey the throttle and the limits as a job does.
func (w *Worker) Pace() job.Pace { return w.pace() }
