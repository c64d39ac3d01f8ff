// The graphs of one series: its min-to-max band and average, and its totals, with the baseline and the alerts.
import { chart, withGaps } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { approximate, brief, digits, duration, moment, seconds } from "../lib/format.js";
import { card, empty, literal, notice } from "../lib/widgets.js";

function baselineText({ source, stat, step, low, high, window }) {
  if (source === "none") return "There is too little history for a baseline.";
  return `The baseline of the ${stat} per ${step} is ${brief(low)} to ${brief(high)}, ${source === "window" ? `from the last ${window}` : "set by hand"}.`;
}

export function seriesCard(rollup, key, answer, baseline, alerts) {
  const step = approximate(answer.step_seconds);
  const points = withGaps(answer.buckets, ({ time }) => seconds(time), step);
  const span = [seconds(answer.from), seconds(answer.to)];
  const frame = {
    span,
    times: points.map((point) => point.gap ?? seconds(point.time)),
    marks: alerts.map(({ time, until }) => [seconds(time), until ? seconds(until) : span[1]]),
  };
  // The legend has every digit; only the drawing is approximate.
  const line = (stat, more) => ({ label: stat, color: "accent", values: points.map((point) => approximate(point[stat])), text: (i) => digits(points[i][stat]), ...more });
  const bounds = (...stats) => (baseline.source === "none" || !stats.includes(baseline.stat) ? [] : ["low", "high"].map((bound) =>
    ({ label: `baseline ${bound}`, color: "mysql", dashed: true, width: 1.25, values: points.map(() => approximate(baseline[bound])) })));
  const total = rollup.value && baseline.stat !== "count" ? "sum" : "count";
  const comparable = baseline.step === answer.step; // a total's baseline holds for one length of bucket

  return card("series", `${rollup.name} by ${rollup.index}`, ["key ", h("strong", literal(key)), `, per ${answer.step}, in UTC`],
    answer.kept_from && notice("info", `Buckets of ${answer.tier} are kept only from ${moment(answer.kept_from)}. A longer range shows older ones.`),
    points.length === 0 ? empty("This series has no events in that range.") : h("div.stack",
      rollup.value && chart({
        ...frame, label: `Average, minimum and maximum of ${rollup.value}`, height: 250,
        series: [line("min", { width: 0.4 }), line("max", { width: 0.4, bandTo: 0 }), line("avg", { width: 2 }), ...bounds("avg", "min", "max")],
      }),
      chart({ ...frame, label: `The ${total} of each bucket`, height: rollup.value ? 120 : 250, series: [line(total, { color: "good", fill: true }), ...(comparable ? bounds(total) : [])] })),
    h("p.footnote", baselineText(baseline), alerts.length > 0 && " Alerts are shaded red.",
      ` Every event stored over ${duration(1000 * approximate(answer.lag_seconds) + 1000)} ago is counted.`));
}
