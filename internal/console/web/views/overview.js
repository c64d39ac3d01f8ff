// The first page: where the site stands, what needs attention, and the evidence.
import { aside, operate, read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { attention } from "./attention.js";
import { cachesCard } from "./caches.js";
import { gatesCard } from "./gates.js";
import { jobsCard } from "./jobs.js";
import { hero } from "./ladder.js";
import { liveCharts, loadSamples } from "./live.js";
import { podsCard } from "./pods.js";
import { storesCard } from "./stores.js";
import { tiles } from "./tiles.js";
import { kafkaCard, trackersCard } from "./trackers.js";

const loadAlerts = aside(() => read("v1/alerts", { state: "firing", limit: 1 }));
const loadCaches = aside(() => operate("v1/caches"));

async function load() {
  const site = await operate("v1/console/overview");
  const [samples, alerts, caches] = await Promise.all([loadSamples(site.time), site.has_rollups && loadAlerts(), site.has_caches && loadCaches()]);
  return [
    hero(site, attention(site, alerts, caches)),
    tiles(site, samples, alerts),
    jobsCard(site),
    h("div.columns", gatesCard(site), h("div.stack", storesCard(site), trackersCard(site))),
    liveCharts(site, samples),
    podsCard(site),
    h("div.columns", kafkaCard(site), caches && cachesCard(caches)),
  ];
}

export const overview = { title: "Overview", every: 2000, load };
