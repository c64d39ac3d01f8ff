// Each gate of the next move, with its evidence. Which are shut is the tracker's word alone.
import { h } from "../lib/dom.js";
import { age, plural, sentence } from "../lib/format.js";
import { advice, badge, card, prose, sign } from "../lib/widgets.js";
import { rungs } from "./stops.js";

// evidence returns what speaks for each gate, by its name. Nothing means that the move does not ask about it.
function evidence({ status, time, old_tables }, to) {
  const reverse = to.position.rung < status.rung;
  const [store, known] = reverse ? ["MySQL", status.mysql] : ["Cassandra", status.cassandra];
  const asked = to.position.rung >= rungs.someReads;
  const current = status.trackers.filter(({ state }) => state === "current").length;
  const proofs = {
    backfill: known.backfilled && `${store} was backfilled ${age(known.backfilled, time)} ago.`,
    verify: known.verified && `${store} was verified ${age(known.verified, time)} ago.`,
  };
  const upwards = {
    debt: asked && "Cassandra is owed nothing.",
    cassandra: asked && "It answers, and is the keyspace that the evidence is about.",
    quarantine: asked && (status.quarantined ? `The loss of ${plural(status.quarantined, "row")} was accepted.` : "No row is quarantined."),
    ...(old_tables > 0 && { tables: asked && (known.backfilled ? "Cassandra has kept up with the old tables." : "The old tables are watched once they are copied.") }),
  };
  return { ...proofs, ...(!reverse && upwards), trackers: `${current} of ${plural(status.trackers.length, "tracker")} ${current === 1 ? "has" : "have"} reported this phase.` };
}

function gate(name, proof, blocker, waits) {
  const [tone, state] = blocker ? ["bad", "shut"] : waits ? ["warn", "waits"] : proof ? ["good", "open"] : ["quiet", "not asked"];
  return h("li", { "data-gate": name, "data-state": state }, sign(tone, state), h("strong", name),
    blocker ? h("div", h("p", prose(sentence(blocker.reason))), advice(blocker.next)) : h("p.muted", proof || "This move does not need it."));
}

export function gatesCard(site) {
  const offer = site.next ?? site.back;
  if (!offer) return null;
  const proofs = evidence(site, offer.to);
  const shut = new Map(offer.blockers.map((blocker) => [blocker.gate, blocker]));
  const behind = site.status.trackers.some(({ state }) => state !== "current");
  return card("gates", `Gates ${offer.to.position.rung < site.status.rung ? "back " : ""}to ${offer.to.name}`, shut.size ? badge("bad", `${shut.size} shut`) : badge("good", "none shut"),
    h("ul.gates", [...new Set([...Object.keys(proofs), ...shut.keys()])].map((name) => gate(name, proofs[name], shut.get(name), name === "trackers" && behind))));
}
