// The processes that hold a lease, and this one's Kafka partitions.
import { h } from "../lib/dom.js";
import { age, count, plural } from "../lib/format.js";
import { badge, card, empty, literal, table } from "../lib/widgets.js";

const mostShown = 8;

// A long list folds, and keeps its first rows in sight.
const folding = (titles, rows) => [
  table(titles, rows.slice(0, mostShown)),
  rows.length > mostShown && h("details", h("summary", `${rows.length - mostShown} more`), table(titles, rows.slice(mostShown))),
];

const troubled = ({ state, problems, hot_users }) => Number(state !== "current" || Boolean(problems || hot_users));

function state({ state, renewed, problems }, now) {
  if (state === "silent") return badge("bad", `silent for ${age(renewed, now)}`);
  return problems ? badge("bad", plural(problems.length, "problem")) : badge(state === "current" ? "good" : "warn", state);
}

export function trackersCard({ status: { trackers }, time, instance, kafka }) {
  const rows = trackers.toSorted((a, b) => troubled(b) - troubled(a)).map((tracker) => [
    [h("strong", literal(tracker.instance)), " ", h("span.muted", tracker.address ?? tracker.role), " ", tracker.pod && badge("quiet", tracker.pod),
      tracker.hot_users?.map((hot) => h("p.muted", "hot user ", literal(hot)))],
    state(tracker, time),
    count(tracker.written),
    ...(kafka ? [count(tracker.lag)] : []),
  ]);
  return card("trackers", "Trackers", ["this page is served by ", h("strong", literal(instance))],
    rows.length ? folding(["Tracker", "State", ">Written", ...(kafka ? [">Lag"] : [])], rows) : empty("None holds a lease."));
}

export function kafkaCard({ kafka }) {
  if (!kafka) return null;
  const rows = kafka.partitions.toSorted((a, b) => b.lag - a.lag)
    .map(({ topic, partition, offset, lag }) => [literal(`${topic}/${partition}`), count(offset), count(lag)]);
  return card("kafka", "Kafka partitions", "at this tracker",
    rows.length ? folding(["Partition", ">Offset", ">Lag"], rows) : empty(kafka.joined ? "Other trackers have them all." : "This tracker is joining the consumer group."));
}
