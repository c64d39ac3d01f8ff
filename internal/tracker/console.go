package tracker

func (t *tracker) console() (feature, error) { return feature{}, nil }
