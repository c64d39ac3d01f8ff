// A user's timeline with its versions in each store, or a lookup.
import { read, segment } from "../lib/api.js";
import { h, submitted } from "../lib/dom.js";
import { approximate, digits, instant, plural } from "../lib/format.js";
import { go } from "../lib/navigation.js";
import { advice, badge, card, empty, failure, field, heading, href, literal, notice, select, userLink } from "../lib/widgets.js";
import { proposeErasure } from "./erase.js";

const firstRows = 50;
const mostRows = 5000;

const attributes = ({ attributes }) =>
  h("dl.attributes", Object.entries(attributes).map(([name, value]) => h("div", h("dt", literal(name)), h("dd", literal(JSON.stringify(value))))));

function entry({ id, time, event_version, type, retracted }, { labels, side, body, faded }) {
  return h("li", { class: faded && "faded" },
    h("time", instant(time)),
    h("div.what", h("p", type != null && h("strong", literal(type)), " ", h("span.muted", literal(id)), " ",
      (faded || digits(event_version) !== "1") && badge("info", `v${digits(event_version)}`), " ", retracted && badge("warn", "retracted"), " ", labels), body),
    h("div.where", side));
}

function copyBadge({ state }, { name, written }) {
  if (state === "ok") return badge("good", `✓ ${name}`);
  if (state === "purged") return badge("quiet", `purged from ${name}`);
  return written || state === "altered" ? badge("bad", `${state} in ${name}`) : badge("quiet", `not in ${name}`);
}

function timelineEntry(row, stores, replaced) {
  const held = row.copies.flatMap(({ event }, i) => (event ? [{ event, store: stores[i].name }] : []));
  const alike = new Set(held.map(({ event }) => JSON.stringify(event))).size <= 1;
  return entry(row.marker ? row : { ...held[0]?.event, ...row }, {
    faded: row.marker || replaced,
    labels: row.marker ? badge("quiet", "the marker that hides it") : replaced && badge("quiet", "replaced"),
    body: !row.marker && (alike ? held[0] && attributes(held[0].event) : held.map(({ event, store }) => [h("p.muted", `In ${store}: `, literal(event.type)), attributes(event)])),
    side: row.copies.map((copy, i) => copyBadge(copy, stores[i])),
  });
}

async function timeline(user, limit) {
  const { stores, rows: all, more, unreachable } = await read("v1/console/copies", { user, limit });
  const differs = ({ copies }) => copies.some(({ state }, i) => state !== "ok" && stores[i].written);
  const rows = all.filter((row) => !row.marker || differs(row)); // a marker in its place says no more than "replaced"
  const differing = rows.filter(differs).length;
  const version = (row) => BigInt(digits(row.event_version));
  const highest = new Map(rows.toSorted((a, b) => Number(version(a) - version(b))).map((row) => [row.id, version(row)]));
  const older = all.length === limit && limit < mostRows;
  const agreement = stores.filter(({ written }) => written).length > 1 && (differing ? badge("bad", plural(differing, "differs", "differ")) : badge("good", "the stores agree"));
  const erase = h("button.small", { id: "erase", onclick: () => proposeErasure(user) }, "Erase this user…");
  return card("results", "Timeline", [`${plural(rows.length, "row")}, in UTC `, agreement, " ", erase],
    unreachable && notice("warn", `${unreachable} did not answer, so this is ${stores[0].name} alone.`),
    rows.length ? h("ol.entries", rows.map((row) => timelineEntry(row, stores, version(row) < highest.get(row.id)))) : empty("This user has no events."),
    more && h("p.footnote", older ? h("a", { href: href("events", { value: user, limit: Math.min(4 * limit, mostRows) }) }, "Show older rows") : ["For all rows: ", advice("verifier user ID")]));
}

async function lookup(index, value, cursor) {
  const { events, next } = await read(`v1/lookup/${segment(index)}/${segment(value)}`, { limit: firstRows, cursor });
  return card("results", "Lookup", `${plural(events.length, "event")}, in UTC`,
    events.length ? h("ol.entries", events.map((event) => entry(event, { body: attributes(event), side: userLink(event.user_id) }))) : empty("No event on this page has that value."),
    next && h("p.footnote", h("a", { href: href("events", { index, value, cursor: next }), onclick: () => scrollTo(0, 0) }, "Older events")));
}

async function load({ index = "", value, cursor, limit }) {
  const { indexes } = await read("v1/console/indexes");
  const results = value && (index ? lookup(index, value, cursor) : timeline(value, approximate(limit) ?? firstRows));
  return [
    heading("Events", "A user's rows in every version and each store, or the events that have an indexed value."),
    h("form.search", { role: "search", onsubmit: submitted((fields) => go(href("events", fields))) },
      field("Find by", select("index", [["", "user id"], ...indexes.map((name) => [name, name])], index)),
      field("Value", h("input", { name: "value", value, required: true, autocapitalize: "off", autocomplete: "off", spellcheck: "false" })),
      h("button.primary", "Find")),
    results && (await results.catch(failure)),
  ];
}

export const events = { title: "Events", load };
