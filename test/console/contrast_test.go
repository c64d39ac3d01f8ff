package console

// faint lists the text with a contrast under 4.5 and the fields whose border has one under 3, as WCAG measures it.
const faint = `{
	const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
	const luminance = (layers, color, alpha) => {
		for (const [fill, opacity] of [...layers.map((style) => [style.backgroundColor, 1]), [color, alpha]]) {
			Object.assign(pen, { fillStyle: fill, globalAlpha: opacity }).fillRect(0, 0, 1, 1);
		}
		const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((c) => (c <= 10 ? c / 3294.6 : ((c / 255 + 0.055) / 1.055) ** 2.4));
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
	};
	const styles = (element) => (element ? [...styles(element.parentElement), getComputedStyle(element)] : []);
	[...document.body.querySelectorAll("*")].filter((element) => {
		const field = element.matches("input, select");
		if (!element.checkVisibility() || !(field || [...element.childNodes].some((node) => node.data?.trim()))) return false;
		const layers = styles(element), own = layers.at(-1);
		const front = luminance(layers, field ? own.borderTopColor : own.color, layers.reduce((alpha, style) => alpha * style.opacity, 1));
		const back = luminance(layers, "transparent", 1);
		return Math.max(front / back, back / front) < (field ? 3 : 4.5);
	}).map((element) => element.outerHTML.slice(0, 80));
}`

func (b *tab) isLegible() {
	b.t.Helper()
	for _, scheme := range []string{"dark", "light"} {
		b.scheme(scheme)
		if found := eval[[]string](b, faint); len(found) > 0 {
			b.t.Errorf("too faint in %s: %q", scheme, found)
		}
	}
}
