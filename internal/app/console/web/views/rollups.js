// One series' graphs, above the alerts and outliers that lead to others.
import { read, segment } from "../lib/api.js";
import { h, submitted } from "../lib/dom.js";
import { approximate } from "../lib/format.js";
import { go } from "../lib/navigation.js";
import { card, empty, failure, field, heading, href, select } from "../lib/widgets.js";
import { alertsCard, outliersCard } from "./alerts.js";
import { seriesCard } from "./series.js";

const hour = 3600;
const ranges = { "15 minutes": hour / 4, "3 hours": 3 * hour, day: 24 * hour, week: 7 * 24 * hour, "90 days": 90 * 24 * hour, year: 365 * 24 * hour };

// The shortest range that has some dozens of the rollup's finest buckets.
const usualRange = ({ tiers }) => Object.keys(ranges).find((name) => ranges[name] >= 60 * approximate(tiers[0].step_seconds)) ?? "year";

let opening; // the alert that was the newest when the page first opened, whose series it shows unless asked for another

async function series(rollup, key, range) {
  const path = `${segment(rollup.name)}/${segment(key)}`;
  const [buckets, baseline, { alerts }] = await Promise.all([
    read(`v1/rollups/${path}`, { from: Math.floor(Date.now() / 1000) - ranges[range] }),
    read(`v1/baselines/${path}`),
    read("v1/alerts", { rollup: rollup.name, key }),
  ]);
  return seriesCard(rollup, key, buckets, baseline, alerts);
}

async function load(asked) {
  const { rollups } = await read("v1/rollups");
  const title = heading("Rollups", "Exact totals over time, their baselines, and the alerts on them.");
  if (!rollups.length) return [title, card("series", "No rollups", null, empty("Add ", h("code", "rollups"), " to the config to sum an attribute over time."))];

  const [alerts, outliers] = await Promise.all([read("v1/alerts", { limit: 20 }), read("v1/outliers", { limit: 10 })]);
  opening ??= alerts.alerts[0] ?? {};
  const rollup = rollups.find(({ name }) => name === (asked.name ?? opening.rollup)) ?? rollups[0];
  const built = rollup.state === "built";
  const { keys } = built ? await read(`v1/rollups/${segment(rollup.name)}`) : { keys: [] };
  const key = asked.key ?? (opening.rollup === rollup.name ? opening.key : keys[0]?.key);
  const range = Object.hasOwn(ranges, asked.range) ? asked.range : usualRange(rollup);

  const onsubmit = submitted((fields) => go(href("rollups", fields.name === rollup.name ? fields : { name: fields.name })));
  return [
    title,
    h("form.search", { onsubmit },
      field("Rollup", select("name", rollups.map(({ name }) => [name, name]), rollup.name)),
      field(rollup.index, h("input", { name: "key", value: key, list: "keys", autocapitalize: "off", autocomplete: "off" })),
      field("The last", select("range", Object.keys(ranges).map((name) => [name, name]), range)),
      h("button.primary", "Show"),
      h("datalist", { id: "keys" }, keys.map(({ key }) => h("option", { value: key })))),
    built && key != null
      ? await series(rollup, key, range).catch(failure)
      : card("series", rollup.name, null, empty(built ? "No event has been counted yet." : "This rollup is being built from history.")),
    h("div.columns", alertsCard(alerts), outliersCard(outliers)),
  ];
}

export const rollups = { title: "Rollups", every: 5000, load };
