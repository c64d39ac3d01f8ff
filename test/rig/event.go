//go:build linux

package rig

import (
	"fmt"
	"net/url"
	"strings"
	"time"
)

// Event is one version of an event, as it is sent and as it must come back.
type Event struct {
	ID         string     `json:"id"`
	UserID     string     `json:"user_id"`
	Time       time.Time  `json:"time,omitzero"`
	Type       string     `json:"type"`
	Version    int        `json:"event_version"`
	Retracted  bool       `json:"retracted,omitzero"`
	Attributes Attributes `json:"attributes"`
}

// Attributes holds the fields that a config can index, one that a correction changes, and one that makes an event large.
type Attributes struct {
	ClickID    string  `json:"click_id"`
	CampaignID int     `json:"campaign_id"`
	Region     string  `json:"region"`
	Device     string  `json:"device"`
	Cost       float64 `json:"cost"`
	Padding    string  `json:"padding,omitzero"`
}

// Users is how many users the traffic has. They are named by User.
const Users = 32

const campaigns = 17

// userPrefix needs escaping in a path.
const userPrefix = "user/é "

// User returns the id of one of the traffic's users.
func User(n int) string { return fmt.Sprint(userPrefix, n%Users) }

// List names a user's history, or with an Index a lookup.
type List struct{ Index, Value string }

// History returns the list of a user's events.
func History(user string) List { return List{Value: user} }

// Path returns where the API serves the list.
func (l List) Path() string {
	if l.Index == "" {
		return "/v1/users/" + url.PathEscape(l.Value) + "/events"
	}
	return "/v1/lookup/" + l.Index + "/" + url.PathEscape(l.Value)
}

// everything is the list that an export holds.
var everything = List{Index: "*"}

// allIndexes names every kind of list that List knows.
var allIndexes = []string{"", "click_id", "campaign_id", "region", "device", everything.Index}

// List returns the list that holds the event in an index, or with no index its user's history.
func (e Event) List(index string) List {
	switch index {
	case "":
		return History(e.UserID)
	case "click_id":
		return List{index, e.Attributes.ClickID}
	case "campaign_id":
		return List{index, fmt.Sprint(e.Attributes.CampaignID)}
	case "region":
		return List{index, e.Attributes.Region}
	case "device":
		return List{index, e.Attributes.Device}
	default:
		return everything
	}
}

// ofTraffic is false for the events of a test's own users, which the traffic neither corrects nor polls for.
func (e Event) ofTraffic() bool { return strings.HasPrefix(e.UserID, userPrefix) }

func (e Event) shownIn(list List) bool { return !e.Retracted && e.List(list.Index) == list }

// instant gives a time the one form in which == compares it after a round trip.
func instant(t time.Time) time.Time { return time.UnixMicro(t.UnixMicro()).UTC() }
