// Sums the overview up: all is well, or what is not, the worst first.
import { Refused } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { age, plural, sentence, share, storeNames } from "../lib/format.js";
import { href, notice, prose, sign } from "../lib/widgets.js";
import { ruleTroubles } from "./alerts.js";
import { recent } from "./live.js";
import { podTroubles } from "./pods.js";
import { storesOf, unreachable } from "./stores.js";

const mostShown = 6;

// The notes that say that reads do not go where the phase has them, or may miss events.
const graveNote = /^(all reads go to MySQL|by override)/;

// A store that fails only some calls has no failure in its health.
function* partlyFailing(name, samples) {
  const sum = (figure) => samples.reduce((total, sample) => total + sample[figure], 0);
  const [errors, calls] = [sum("errors"), sum("reads") + sum("writes")];
  if (errors > 0.05 * calls) yield ["warn", `${name} failed ${share(errors, calls)} of its calls in the last minute`];
}

function* alertTroubles({ value, error }) {
  if (error instanceof Refused) yield ["info", "Alerts are left out here, as they need a read token", href("rollups")];
  else if (error) yield ["warn", `The alerts could not be read: ${error.message}`];
  if (!value) return;
  for (const { rollup, key, summary } of value.alerts) {
    yield ["warn", `${plural(value.total, "alert is firing:", "alerts are firing, the newest")} ${summary}`, href("rollups", { name: rollup, key })];
  }
  for (const text of ruleTroubles(value.rules)) yield ["warn", text, href("rollups")];
}

// Each trouble is [tone, text, link].
function* troubles(site, { samples, alerts, caches, lastMove }) {
  const { status } = site;
  for (const problem of status.problems) yield ["bad", problem];
  for (const { side, name, health, evidence } of storesOf(site)) {
    if (!health.failure) yield* partlyFailing(name, recent(samples, site.time, 60).map((sample) => sample[side]));
    if (evidence.waived) yield ["warn", `${name} is read by override, without evidence that it is complete`];
  }
  if (unreachable(site) && !status.health.cassandra.failure) yield ["bad", `Cassandra cannot be relied on: ${unreachable(site)}`];
  if (lastMove?.reason?.startsWith("automatic: ")) {
    yield ["warn", `The fleet stepped back by itself ${age(lastMove.time, site.time)} ago: ${lastMove.reason.replace("automatic: ", "")}`, href("history")];
  }
  if (!status.trackers.length) yield ["bad", "No tracker holds a lease, so no event is stored or served"];
  for (const { instance, state, renewed, problems = [] } of status.trackers) {
    if (state === "silent") yield ["bad", `Tracker ${instance} has been silent for ${age(renewed, site.time)}`];
    for (const problem of problems) yield ["bad", `Tracker ${instance}: ${problem}`];
  }
  yield* podTroubles(site);
  const { mismatched } = status.health;
  if (mismatched) yield ["bad", `${plural(mismatched, "shadow read")} found the stores to differ`, href("findings")];
  const { lag, written } = recent(samples, site.time).at(-1) ?? {};
  if (lag > Math.max(60 * written, 1000)) yield ["warn", `${plural(lag, "record")} wait in Kafka, which is over a minute's work`];
  if (status.debt) yield ["warn", `Cassandra is owed ${plural(status.debt, "event")}, which MySQL holds`];
  if (site.quarantine_holds) yield ["warn", `${plural(status.quarantined, "row")} of the old tables cannot be events`, href("findings", { kind: "quarantine" })];
  for (const { job, problem, workers } of status.jobs) {
    if (problem) yield ["warn", `The ${job} is retrying: ${problem}`];
    else if (!workers) yield ["warn", `The ${job} is not finished, and no worker is on it`];
  }
  for (const { name, store, available } of caches.value?.caches ?? []) {
    if (!available) yield ["warn", `The cache ${name} cannot reach ${storeNames[store]}`];
  }
  yield* alertTroubles(alerts);
  if (site.kafka?.dead_letters) yield ["info", `This tracker has set aside ${plural(site.kafka.dead_letters, "dead letter")}`, href("findings", { kind: "dead-letters" })];
  for (const note of status.notes) yield [graveNote.test(note) ? "warn" : "info", sentence(note)];
}

export function attention(site, more) {
  const order = ["bad", "warn", "info"];
  const all = [...troubles(site, more)].sort(([a], [b]) => order.indexOf(a) - order.indexOf(b));
  const serious = all.filter(([tone]) => tone !== "info");
  const tone = serious[0]?.[0] ?? "good";
  const item = ([tone, text, link]) => notice(tone, prose(text), link && [" · ", h("a", { href: link }, "Show")]);
  return {
    verdict: h(`p.verdict.${tone}`, { role: "status" }, sign(tone), serious.length ? `${plural(serious.length, "thing needs", "things need")} attention` : "All is well"),
    list: h("div.attention", all.slice(0, mostShown).map(item),
      all.length > mostShown && h("details", h("summary", `${all.length - mostShown} more`), all.slice(mostShown).map(item))),
  };
}
