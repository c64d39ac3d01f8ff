// The top of the overview: the phase in words, the ladder, and the buttons that move along it.
import { h } from "../lib/dom.js";
import { age } from "../lib/format.js";
import { advice, blockerList, prose } from "../lib/widgets.js";
import { proposeMove } from "./move.js";
import { describe } from "./stops.js";

const singleStores = {
  embedded: ["Running on the embedded store", "All events are in one local file, so there is nothing to migrate."],
  mysql: ["Running on MySQL", "This site has no Cassandra yet."],
  cassandra: ["Running on Cassandra", "MySQL is not used, so there is no other phase to go to."],
};

export function hero(site, attention) {
  const { status, stops, only } = site;
  const here = stops.find((stop) => stop.current);
  const [title, text] = only ? singleStores[only] : [describe(here).headline, [h("code", here.name), ` for ${age(status.since, site.time)}`]];
  return h("section.card.hero", { "aria-label": "Phase" },
    h("div.headline", h("div", h("h1", title), h("p.muted", text)), attention.verdict),
    attention.list,
    here && ladder(stops, here),
    here && moves(site, here));
}

function ladder(stops, here) {
  return h("ol.ladder", { "aria-label": "The ladder" }, stops.map((stop, i) => {
    const { title, writes, reads } = describe(stop);
    return h("li", { class: i < stops.indexOf(here) && "passed", "aria-current": stop.current && "step" },
      h("button", { "data-stop": stop.name, "aria-disabled": stop.current && "true", onclick: () => stop.current || proposeMove(stop) },
        h("span.dot"), h("strong", title), h("span.muted", h("span", writes), " ", h("span", reads))));
  }));
}

function moves({ status, stops, next, back }, here) {
  const button = (id, { to, blockers }) => {
    const forward = stops.findIndex((stop) => stop.name === to.name) > stops.indexOf(here);
    const style = blockers.length ? "blocked" : id === "next" && "primary";
    return h("button", { id, class: style, onclick: () => proposeMove(to) },
      forward ? `Forward to ${to.name}` : `Back to ${to.name}`, blockers.length > 0 && h("span.badge.warn", "blocked"));
  };
  const [blocker] = status.blockers;
  return h("div.moves",
    h("div.move", back && [button("back", back), h("p.muted", "The way back: ", prose(status.back))]),
    h("div.move.ahead",
      next && button("next", next),
      blocker && next && h("p", blocker.gate === "cassandra" ? "Cassandra cannot be relied on" : prose(blocker.reason)),
      blocker && !next ? blockerList(status.blockers) : status.next && h("p.muted", blocker || !next ? "Next: " : "Or type ", advice(status.next))));
}
