// The live charts. The tracker keeps their last 15 minutes, so only new samples are fetched.
import { operate } from "../lib/api.js";
import { chart, withGaps } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { millis, seconds } from "../lib/format.js";
import { card } from "../lib/widgets.js";
import { storesOf } from "./stores.js";

const kept = 15 * 60;
const longestStep = 7;

let samples = [];

export async function loadSamples(now) {
  const { samples: added } = await operate("v1/console/samples", { after: samples.at(-1)?.time });
  const newest = samples.length ? seconds(samples.at(-1).time) : 0; // another request may have ended meanwhile
  samples = recent([...samples, ...added.filter(({ time }) => seconds(time) > newest)], now, kept);
  return samples;
}

/** recent leaves out the samples that are too old to speak for now, as when no lease is renewed. */
export const recent = (samples, now, within = longestStep) => samples.filter(({ time }) => seconds(time) > seconds(now) - within);

export function liveCharts(site, samples) {
  const points = withGaps(samples, ({ time }) => seconds(time), longestStep);
  const times = points.map((point) => point.gap ?? seconds(point.time));
  const now = seconds(site.time);
  const span = [Math.min(times[0] ?? now, now - 30), now];
  const line = (label, color, value, more) => ({ label, color, values: points.map((point) => (point.gap ? null : (value(point) ?? null))), ...more });
  const byStore = (reads, writes) => storesOf(site).flatMap(({ side, name }) => [
    line(`${name} reads`, side, (point) => point[side][reads], { width: side === "mysql" ? 3 : 1.5 }), // it often lies under the other
    line(`${name} writes`, side, (point) => point[side][writes], { dashed: true, width: 1.25 }),
  ]);
  const panel = (id, label, unit, series, format) => card(id, label, unit, chart({ label, times, span, series, format }));
  return h("div.columns",
    panel("throughput", "Calls by store", "a second, whole fleet", byStore("reads", "writes")),
    panel("latency", "Latency by store", "p99, at this tracker", byStore("read_p99_ms", "write_p99_ms"), millis),
    panel("written", "Events written", "a second, whole fleet", [line("written", "accent", (point) => point.written, { fill: true })]),
    !site.only && panel("shadow", "Shadow reads", "a second, whole fleet", [
      line("matched", "good", (point) => point.compared - point.mismatched, { fill: true }),
      line("differed", "bad", (point) => point.mismatched, { width: 1 }),
    ]),
    site.kafka && panel("lag", "Kafka lag", "records, whole fleet", [line("waiting", "accent", (point) => point.lag, { fill: true })]));
}
