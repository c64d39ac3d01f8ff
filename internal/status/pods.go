package status

import "time"

// Pod is one Cassandra data centre and the trackers that use it.
type Pod struct {
	Name     string `json:"name"`
	Nodes    int    `json:"nodes"`
	NodesUp  int    `json:"nodes_up"`
	Replicas int    `json:"replicas"`
	// Trackers names those that use the pod now.
	Trackers []string `json:"trackers"`
	// State is "serving", "away", "new" or "catching up".
	State string    `json:"state"`
	Since time.Time `json:"since"`
	// Problem is why the pod does not answer, if it does not.
	Problem string `json:"problem,omitempty"`
	// Verdict is "equal", "differs", or "incomplete" if no verification counts.
	Verdict  string    `json:"verdict"`
	Verified time.Time `json:"verified,omitzero"`
	// Delay is the longest of Delays. It is left out if no write arrived.
	Delay *float64 `json:"delay_seconds,omitempty"`
	// Delays is, by the pod that took a write, how many seconds later this pod showed it.
	Delays map[string]float64 `json:"delays"`
}

// LoseTwo says whether the site can lose any two of its pods and still carry its load.
type LoseTwo struct {
	OK     bool   `json:"ok"`
	Reason string `json:"reason"`
}
