// The first page: where the site stands, what needs attention, and the evidence.
import { aside, operate, read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { attention } from "./attention.js";
import { cachesCard } from "./caches.js";
import { followersCard } from "./followers.js";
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

let known = {}; // the history is read again only once the site has moved

async function loadLastMove({ since }) {
  if (known.since !== since) {
    const { items } = await operate("v1/console/history");
    known = { since, move: items.find(({ action }) => action.startsWith("moved")) };
  }
  return known.move;
}

async function load() {
  const site = await operate("v1/console/overview");
  const [samples, lastMove, alerts, caches] = await Promise.all([
    loadSamples(site.time), loadLastMove(site.status), site.has_rollups && loadAlerts(), site.has_caches && loadCaches(),
  ]);
  const fleet = [storesCard(site), trackersCard(site)];
  return [
    hero(site, attention(site, { samples, alerts, caches, lastMove })),
    tiles(site, samples, alerts),
    jobsCard(site),
    h("div.columns", site.only ? fleet : [gatesCard(site), h("div.stack", fleet)]),
    followersCard(site),
    podsCard(site),
    liveCharts(site, samples),
    h("div.columns", kafkaCard(site), caches && cachesCard(caches)),
  ];
}

export const overview = { title: "Overview", every: 2000, load };
