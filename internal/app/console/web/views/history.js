// Who changed what, when, and on what evidence.
import { operate } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { badge, card, heading, literal, prose, rest } from "../lib/widgets.js";

const change = ({ time, actor, action, evidence, override, reason }) =>
  h("li", h("time", moment(time)),
    h("div.what",
      h("p", h("strong", prose(action)), " ", override && badge("bad", `overrode ${override.join(", ")}`), " ", reason?.startsWith("automatic") && badge("warn", "automatic")),
      reason && h("p", h("span.muted", "Reason: "), literal(reason)),
      evidence && h("p.muted", literal(evidence.join(" · ")))),
    h("div.where.muted", literal(actor)));

async function load() {
  const list = await operate("v1/console/history");
  return [
    heading("History", "Every move, job and change of config, with the evidence that it had."),
    card("results", "Changes", "newest first, in UTC", h("ol.entries", list.items.map(change)), rest(list, "migrator history")),
  ];
}

export const history = { title: "History", every: 5000, load };
