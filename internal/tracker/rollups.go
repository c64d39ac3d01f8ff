package tracker

import "github.com/crossfade/crossfade/internal/httpapi"

func (t *tracker) rollups() (feature, error) {
	return feature{api: []httpapi.Part{t.Rollups().API()}}, nil
}
