package tracker

import "github.com/crossfade/crossfade/internal/serving/httpapi"

func (t *tracker) caches() (feature, error) {
	set, err := t.OpenCaches()
	if err != nil {
		return feature{}, err
	}
	set.Register(t.registry)
	return feature{api: []httpapi.Part{set.API()}}, nil
}
