// What lies behind the counts of mismatches, dead letters and quarantined rows.
import { read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, digits, moment } from "../lib/format.js";
import { advice, badge, card, empty, heading, href, literal, rest, tabs, userLink } from "../lib/widgets.js";

const quoted = (label, text) => h("div.quoted", h("span.muted", label), text == null ? h("div", badge("bad", "missing")) : h("pre", literal(text)));

const finding = (time, title, ...body) => h("li", h("time", time && moment(time)), h("div.what", h("p", title), ...body));

const mismatch = ({ time, index, value, rows }) =>
  finding(time, index ? [literal(index), " ", h("a", { href: href("events", { index, value }) }, literal(value))] : ["User ", userLink(value)],
    rows.map((row) => h("div.pair",
      h("p.muted", row.marker ? "The marker on " : "Event ", literal(row.id), index && [" of ", userLink(row.user_id)],
        row.changed && [" has changed in ", literal(row.changed.join(", "))]),
      quoted("MySQL", row.mysql), quoted("Cassandra", row.cassandra))));

function deadLetter(letter) {
  const part = (name) => (letter[name] != null && quoted(name, letter[name])) || (letter[`${name}_base64`] && quoted(`${name}, in base64`, letter[`${name}_base64`]));
  return finding(letter.time, [h("strong", literal(letter.reason)), " ", letter.cut && badge("quiet", "cut at 4 KiB")],
    h("p.muted", literal(`${letter.topic}/${digits(letter.partition)}@${digits(letter.offset)}`)), part("key"), part("value"));
}

const kinds = {
  mismatches: {
    title: "Mismatches", entry: mismatch, all: "migrator mismatches",
    none: "No shadow read has found the stores to differ in the last 7 days.",
    cure: ["These are the rows as they were then. To mend the stores: "], // the answer names the remedy
  },
  "dead-letters": {
    title: "Dead letters", entry: deadLetter, all: "tracker dead-letters list",
    none: "No Kafka record waits as a dead letter.",
    cure: ["Once the config makes them valid: ", "tracker dead-letters replay"],
  },
  quarantine: {
    title: "Quarantined rows", all: "migrator quarantine list",
    entry: ({ row, cause }) => h("li", h("div.what", h("strong", literal(row)), h("p.muted", literal(cause)))),
    none: "No row of an old table is quarantined.",
    cure: ["Fix the rows and verify again, or go on without them: ", "migrator quarantine accept --reason TEXT"],
  },
};

async function load({ kind }) {
  const name = Object.hasOwn(kinds, kind) ? kind : "mismatches";
  const { title, entry, none, cure: [why, command], all } = kinds[name];
  const list = await read(`v1/console/${name}`);
  return [
    heading("Findings", "What differed between the stores, and what could not be taken as an event."),
    tabs("Kinds of finding", Object.entries(kinds).map(([kind, { title }]) => ({ text: title, to: href("findings", { kind }), current: kind === name }))),
    card("results", title, `${count(list.total)} in all`,
      list.items.length ? [h("p.muted", why, advice(list.remedy ?? command)), h("ol.entries", list.items.map(entry)), rest(list, all)] : empty(none)),
  ];
}

export const findings = { title: "Findings", load };
