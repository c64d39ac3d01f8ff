package tracker

func (t *tracker) rollups() (feature, error) { return feature{}, nil }
