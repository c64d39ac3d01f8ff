// A time-series chart, drawn by uPlot. It follows its element's width and the colour scheme.
import { h } from "./dom.js";
import { brief, moment } from "./format.js";

const scheme = matchMedia("(prefers-color-scheme: dark)");
const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/**
 * chart takes {label, times, series, format, height, span, marks}. Times are in seconds.
 * Each series is {label, color, values, width, dashed, fill, bandTo, text}: bandTo is the index of the series to shade
 * down to, and text(i) replaces the legend's figure. Marks are [from, to] periods to shade.
 */
export const chart = (spec) => h("time-chart", { spec, role: "group", "aria-label": spec.label });

function ticks(_, splits, __, ___, step) {
  const [from, to] = step >= 86400 ? [5, 10] : step >= 6 * 3600 ? [5, 16] : step >= 60 ? [11, 16] : [11, 19];
  return splits.map((seconds) => moment(seconds * 1000).slice(from, to));
}

class TimeChart extends HTMLElement {
  #spec;
  #plot;
  #shape;
  #resizes = new ResizeObserver(() => this.#draw());
  #recolor = () => this.#plot?.redraw(true, true);

  get spec() {
    return this.#spec;
  }

  set spec(spec) {
    this.#spec = spec;
    this.#draw();
  }

  connectedCallback() {
    this.#resizes.observe(this);
    scheme.addEventListener("change", this.#recolor);
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
    scheme.removeEventListener("change", this.#recolor);
    this.#plot?.destroy();
    this.#shape = this.#plot = null;
  }

  #draw() {
    if (!this.clientWidth) return;
    const { times, series, label, height = 130 } = this.#spec;
    const data = [times, ...series.map((one) => one.values)];
    const shape = JSON.stringify([label, series.map((one) => one.label)]);
    if (shape !== this.#shape) {
      this.#plot?.destroy();
      this.#plot = new uPlot({ width: this.clientWidth, height, ...this.#options() }, data, this);
      this.#shape = shape;
      return;
    }
    if (this.#plot.width !== this.clientWidth) this.#plot.setSize({ width: this.clientWidth, height });
    this.#plot.setData(data);
  }

  // Away from the pointer, the legend shows the newest point.
  #figure(index, at) {
    const { values, text } = this.#spec.series[index];
    const i = at ?? this.#spec.times.length - 1;
    return values[i] == null ? "–" : (text?.(i) ?? (this.#spec.format ?? brief)(values[i]));
  }

  #shadeMarks({ ctx, bbox, valToPos }) {
    ctx.save();
    ctx.fillStyle = `${color("bad")}30`;
    for (const period of this.#spec.marks ?? []) {
      const [left, right] = period.map((time) => Math.min(Math.max(valToPos(time, "x", true), bbox.left), bbox.left + bbox.width));
      if (right > left) ctx.fillRect(left, bbox.top, Math.max(right - left, 2), bbox.height);
    }
    ctx.restore();
  }

  #options() {
    const { series } = this.#spec;
    const axis = { stroke: () => color("muted"), font: `11px ${color("sans")}`, ticks: { show: false } };
    const range = (_, low, high) => (high == null || (low === 0 && high === 0) ? [0, 1] : uPlot.rangeNum(Math.min(low, 0), Math.max(high, 0), 0.1, true));
    return {
      tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
      padding: [8, 22, 0, 0],
      cursor: { y: false, drag: { x: false } },
      legend: { markers: { dash: (_, i) => (series[i - 1]?.dashed ? "dotted" : "solid"), stroke: (_, i) => `var(--${series[i - 1].color})`, fill: () => null } },
      scales: { x: { range: (_, low, high) => this.#spec.span ?? [low, high] }, y: { range } },
      axes: [
        { ...axis, size: 24, space: 84, grid: { show: false }, values: ticks },
        { ...axis, size: 52, space: 28, grid: { stroke: () => color("line"), width: 1 }, values: (_, splits) => splits.map(this.#spec.format ?? brief) },
      ],
      series: [
        { value: (_, seconds) => (seconds == null ? "" : moment(seconds * 1000)) },
        ...series.map((one, index) => ({
          label: one.label,
          width: one.width ?? 1.75,
          dash: one.dashed ? [3, 4] : undefined,
          stroke: () => color(one.color),
          fill: one.fill ? () => `${color(one.color)}1f` : undefined,
          // A point with no neighbour has no line to show it.
          points: { show: false, size: 4, fill: () => color(one.color), filter: (plot, s) => lonely(plot.data[s]) },
          value: (_, __, ___, at) => this.#figure(index, at),
        })),
      ],
      bands: series.flatMap((one, i) => (one.bandTo == null ? [] : [{ series: [i + 1, one.bandTo + 1], fill: () => `${color(one.color)}38` }])),
      hooks: { drawClear: [(plot) => this.#shadeMarks(plot)] },
    };
  }
}

const lonely = (values) => values.flatMap((value, i) => (value != null && values[i - 1] == null && values[i + 1] == null ? [i] : []));

/** withGaps puts {gap: time} between points that are more than a step apart, where a line would claim too much. */
export const withGaps = (points, time, step) =>
  points.flatMap((point, i) => (i > 0 && time(point) - time(points[i - 1]) > step ? [{ gap: time(point) - step / 2 }, point] : [point]));

customElements.define("time-chart", TimeChart);
