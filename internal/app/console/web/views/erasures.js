// The receipts of erasures: a page of them, or one in full.
import { receipts, segment } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, moment, plural } from "../lib/format.js";
import { badge, card, empty, heading, href, literal, notice, prose } from "../lib/widgets.js";
import { outcomes, remains, stageBadge, stages, warnings } from "./receipt.js";

const pageLength = 50;

function entry(receipt) {
  const owed = receipt.places.filter(({ owed }) => owed);
  return h("li", h("time", moment(receipt.requested)),
    h("div.what",
      h("p", h("a", { href: href("erasures", { id: receipt.id }) }, receipt.id), " ", stageBadge(receipt), " ", badge("quiet", plural(receipt.users, "user")), " ",
        receipt.users_not_found > 0 && badge("warn", `${count(receipt.users_not_found)} not found`), " ", receipt.suppress && badge("quiet", "suppressed")),
      receipt.reason && h("p", h("span.muted", "Reason: "), literal(receipt.reason)),
      owed.length > 0 && h("p", h("span.muted", "Owed: "), literal(owed.map(({ place }) => place).join(", "))),
      owed.map(({ place, problem }) => problem && h("p", badge("bad", "failing"), " ", literal(place), ": ", prose(problem))),
      receipt.problem && h("p", badge("bad", "held up"), " ", prose(receipt.problem))),
    h("div.where.muted", literal(receipt.actor)));
}

async function list(cursor) {
  const { erasures, next } = await receipts("v1/erasures", { limit: pageLength, cursor });
  const turnTo = (text, cursor) => h("a", { href: href("erasures", { cursor }), onclick: () => scrollTo(0, 0) }, text);
  return [
    heading("Erasures", ["A receipt for each request. To erase a user, find them under ", h("a", { href: href("events") }, "Events"), "."]),
    card("results", "Receipts", "newest first, in UTC",
      erasures.length ? h("ol.entries", erasures.map(entry)) : empty(cursor || next ? "This page has no receipts." : "No user has been erased."),
      (cursor || next) && h("p.footnote.pages", cursor && turnTo("Newest receipts"), next && turnTo("Older receipts", next))),
  ];
}

const fact = (name, value) => value && h("div", h("dt", name), h("dd", value));

async function one(id) {
  const receipt = await receipts(`v1/erasures/${segment(id)}`);
  const time = (name) => receipt[name] && moment(receipt[name]);
  return [
    heading("Erasure", [receipt.id, " · ", h("a", { href: href("erasures") }, "All receipts")]),
    card("receipt", "Receipt", ["in UTC ", stageBadge(receipt)], h("div.stack",
      warnings(receipt),
      notice(stages[receipt.stage].tone, stages[receipt.stage].meaning),
      h("dl.facts",
        fact("Users", count(receipt.users)), fact("Later events", receipt.suppress ? "dropped" : "stored"), fact("By", literal(receipt.actor)),
        fact("Requested", time("requested")), fact("Hidden", time("hidden")), fact("Removed", time("removed")), fact("Done", time("done")),
        fact("Leftovers that the scan removed", receipt.done && count(receipt.swept)), fact("Reason", receipt.reason && literal(receipt.reason))))),
    card("results", "Places", null, outcomes(receipt)),
    card("remains", "What Crossfade cannot remove", null, remains(receipt)),
  ];
}

export const erasures = { title: "Erasures", every: 5000, load: ({ id, cursor }) => (id ? one(id) : list(cursor)) };
