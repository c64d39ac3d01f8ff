package console

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/singleflight"
)

func TestRequestsShareOneBoundedAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gone, hangUp := context.WithCancel(t.Context())
		hangUp()
		var group singleflight.Group
		var requests sync.WaitGroup
		began, readings := time.Now(), 0
		for range 10 {
			requests.Go(func() {
				got, _ := share(gone, &group, "key", func(ctx context.Context) (int, error) {
					readings++
					<-ctx.Done()
					return readings, nil
				})
				if took := time.Since(began); got != 1 || took != answerTimeout {
					t.Errorf("got reading %d after %s", got, took)
				}
			})
		}
		requests.Wait()
	})
}
