// The row of figures under the ladder. Those with something behind them are links.
import { Refused } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { approximate, brief, count, plural, share } from "../lib/format.js";
import { href } from "../lib/widgets.js";
import { recent } from "./live.js";

const tile = (label, value, text, { to, tone } = {}) =>
  h(to ? "a.tile" : "div.tile", { href: to }, h("span.label", label), h("strong", { class: tone }, value), h("span.muted", text));

function alertsTile({ value, error }) {
  const to = href("rollups");
  if (!value) return tile("Alerts", "–", error instanceof Refused ? "need a read token" : error ? "could not be read" : "loading", { to });
  return tile("Alerts", count(value.total), `firing, of ${plural(value.rules.length, "rule")}`, { to, tone: approximate(value.total) > 0 && "warn" });
}

export function tiles({ status, time, only, kafka, old_tables, quarantine_holds }, samples, alerts) {
  const { compared, mismatched } = status.health;
  const newest = recent(samples, time).at(-1);
  const lag = status.trackers.reduce((sum, tracker) => sum + tracker.lag, 0);
  return h("div.tiles",
    tile("Events written", newest ? brief(newest.written) : "–", "a second"),
    tile("Reads", newest ? brief(newest.mysql.reads + newest.cassandra.reads) : "–", only ? "a second" : "a second, both stores", { to: href("events") }),
    kafka && tile("Kafka lag", count(lag), "records wait"),
    !only && tile("Debt", count(status.debt), "owed to Cassandra", { tone: status.debt > 0 && "warn" }),
    !only && tile("Shadow matches", compared ? share(compared - mismatched, compared) : "–", compared ? `of ${plural(compared, "read")}` : "none compared yet",
      { to: href("findings"), tone: mismatched > 0 && "bad" }),
    kafka && tile("Dead letters", count(kafka.dead_letters), "new at this tracker", { to: href("findings", { kind: "dead-letters" }), tone: kafka.dead_letters > 0 && "warn" }),
    (old_tables > 0 || status.quarantined > 0) &&
      tile("Quarantined", count(status.quarantined), "rows of old tables", { to: href("findings", { kind: "quarantine" }), tone: quarantine_holds && "warn" }),
    alerts && alertsTile(alerts));
}
