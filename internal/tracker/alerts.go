package tracker

func (t *tracker) alerts() (feature, error) { return feature{}, nil }
