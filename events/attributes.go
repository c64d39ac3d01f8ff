package events

// Attributes is a JSON object in canonical form: no white space, members sorted by name, numbers spelled as they came.
// It is kept as text because no binary number type holds every decimal. The zero value is the empty object.
type Attributes struct{ text string }

// StoredAttributes wraps text that JSON returned earlier. It checks nothing: use ParseAttributes for any other text.
func StoredAttributes(text string) Attributes {
	if text == "{}" {
		return Attributes{}
	}
	return Attributes{text}
}

// JSON returns the object's canonical text.
func (a Attributes) JSON() string {
	if a.text == "" {
		return "{}"
	}
	return a.text
}
