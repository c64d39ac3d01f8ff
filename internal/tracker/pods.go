package tracker

func (t *tracker) pods() (feature, error) { return feature{}, nil }
