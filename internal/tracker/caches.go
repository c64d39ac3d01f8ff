package tracker

func (t *tracker) caches() (feature, error) { return feature{}, nil }
