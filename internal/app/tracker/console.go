package tracker

import (
	"github.com/crossfade/crossfade/internal/app/console"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

func (t *tracker) console() (feature, error) {
	c := console.New(t.Site, t.kafka, watchStores(t.registry, t.Monitor, storeNames(t.Sides)))
	return feature{api: []httpapi.Part{c.Part()}, run: c.Run}, nil
}
