// Each store's evidence and health.
import { h } from "../lib/dom.js";
import { count, millis, storeNames } from "../lib/format.js";
import { badge, card, table } from "../lib/widgets.js";

/** unreachable returns why Cassandra's own gate is shut, if it is. */
export const unreachable = ({ status }) => status.blockers.find(({ gate }) => gate === "cassandra")?.reason;

/** storesOf lists a site's stores. The status has the embedded one on MySQL's side. */
export const storesOf = ({ only, status }) =>
  (only ? [only] : ["mysql", "cassandra"]).map((store) => {
    const side = store === "cassandra" ? store : "mysql";
    return { side, name: storeNames[store], health: status.health[side], evidence: status[side] };
  });

function state({ side, name, health, evidence }, site) {
  if (health.failure || (side === "cassandra" && unreachable(site))) return badge("bad", "failing");
  if (evidence.differs) return badge("bad", "differs");
  if (site.only) return badge("good", "in use");
  if (!site.stops.find(({ current }) => current).writes.includes(name)) return badge("quiet", "not written");
  if (side === "cassandra" && site.status.uncovered.length) return badge("bad", "may lack changes");
  if (evidence.backfilled && evidence.verified) return badge("good", "complete");
  return evidence.backfilled ? badge("warn", "not verified") : badge("quiet", "not backfilled");
}

export const storesCard = (site) =>
  card("stores", site.only ? "Store" : "Stores", site.only ? "whole fleet" : "whole fleet, since the last move",
    table(["Store", "State", ">Read p50", ">Read p99", ">Errors"], storesOf(site).map((store) => [
      h(`strong.store.${store.side}`, store.name),
      state(store, site),
      ...[store.health.read_p50_ms, store.health.read_p99_ms].map((ms) => (store.health.reads ? millis(ms) : "–")),
      count(store.health.errors),
    ])));
