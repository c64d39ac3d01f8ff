package driver_test

import (
	"testing"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

func TestAJumpOfTheClockExpiresNothing(t *testing.T) {
	schema, now := driver.Schema{Retention: time.Hour}, time.Now()
	if cutoff := schema.Cutoff(now.AddDate(10, 0, 0)); cutoff > time.Now().Add(-time.Hour+time.Second).UnixMicro() {
		t.Errorf("ten years ahead, the cut-off is %s", time.UnixMicro(cutoff))
	}
	if past := now.AddDate(-1, 0, 0); schema.Cutoff(past) != past.Add(-time.Hour).UnixMicro() {
		t.Error("an earlier time does not count as it is")
	}
}
