package mysql

import (
	"testing"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestTheViewTellsTypesApart(t *testing.T) {
	east, _ := newServers(t)
	s := open(t, east)
	repo := repository.New(s, s.Table(), repotest.Schema)
	var list []events.Event
	for i, eventType := range []string{"click", "click", "view", "view ", "View"} {
		list = append(list, repotest.Event("u", "e", 0, `{"n":%d}`, i))
		list[i].Type = eventType
	}
	must(t, repo.Write(t.Context(), list))
	if n := count(t, s.servers[0], "crossfade_latest"); n != 4 {
		t.Errorf("the view shows %d events of 4 types", n)
	}
	must(t, repo.Write(t.Context(), []events.Event{repotest.Version(2, list[0])}))
	if n := count(t, s.servers[0], "crossfade_latest"); n != 1 {
		t.Errorf("the view shows %d events after their correction", n)
	}
}
