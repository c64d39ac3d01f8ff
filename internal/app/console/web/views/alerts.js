// The alerts that fire or have lately ended, and the series that are furthest out of bounds.
import { h } from "../lib/dom.js";
import { approximate, brief, count, moment, plural } from "../lib/format.js";
import { badge, card, empty, href, literal, notice, prose, table } from "../lib/widgets.js";

const seriesLink = ({ rollup, key }) => h("a", { href: href("rollups", { name: rollup, key }), onclick: () => scrollTo(0, 0) }, literal(`${rollup} / ${key}`));

const alert = (one) =>
  h("li", h("div.what",
    h("p", badge(one.state === "firing" ? "bad" : "quiet", one.state), " ", h("strong", literal(one.rule)), " ", seriesLink(one)),
    h("p.muted", literal(one.summary))),
  h("time", moment(one.time)));

/** ruleTroubles says why rules may stay quiet about a breach. */
export const ruleTroubles = (rules) =>
  rules.flatMap(({ name, held, ignored, undelivered }) => [
    held && `The rule ${name} is overdue: ${held}`,
    ignored && `The rule ${name} is full, so it ignores ${plural(ignored, "series", "series")} in breach: loosen it`,
    approximate(undelivered) > 0 && `The rule ${name} has ${plural(undelivered, "notice")} for the webhook`,
  ]).filter(Boolean);

export function alertsCard({ alerts, rules, total }) {
  const firing = rules.reduce((sum, rule) => sum + approximate(rule.firing), 0);
  return card("alerts", "Alerts", `${count(firing)} firing, of ${plural(rules.length, "rule")}`,
    h("div.attention", ruleTroubles(rules).map((text) => notice("warn", prose(text)))),
    alerts.length ? h("ol.entries", alerts.map(alert)) : empty(rules.length ? "No alert has fired lately." : "The config has no alert rules."),
    approximate(total) > alerts.length && h("p.footnote", `These are ${alerts.length} of ${count(total)}.`));
}

export const outliersCard = ({ outliers, as_of }) =>
  card("outliers", "Furthest out of bounds", as_of && `as of ${moment(as_of)}`,
    outliers.length
      ? table(["Series", ">Value", ">Baseline", ">Score"], outliers.map((one) =>
        [[seriesLink(one), " ", h("span.muted", `${one.stat} per ${one.step}`)], brief(one.value), `${brief(one.low)} to ${brief(one.high)}`, `${brief(one.score)}×`]))
      : empty(as_of ? "Every series is within its baseline." : "No series has been ranked against a baseline."));
