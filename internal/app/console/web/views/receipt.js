// The parts of an erasure's receipt, which the dialog and the page of erasures share.
import { h } from "../lib/dom.js";
import { count, plural, sentence } from "../lib/format.js";
import { badge, command, literal, notice, prose, table } from "../lib/widgets.js";

export const stages = {
  accepted: { tone: "warn", meaning: "The request is stored, but its users may still be served." },
  hidden: { tone: "info", meaning: "No tracker serves any of it. The removal is not complete." },
  removed: { tone: "info", meaning: "All that the ids lead to is removed. Trackers scan every store for leftovers next." },
  done: { tone: "good", meaning: "It is removed, and every store has been scanned for leftovers." },
};

export const stageBadge = ({ stage }) => badge(stages[stage].tone, stage);

const problemOf = ({ problem }) => problem && h("p.muted", prose(problem));

/** warnings has what keeps a receipt from being a plain success. */
export const warnings = ({ users, users_not_found: missing, places, problem }) => [
  missing > 0 && notice("warn", h("strong", users === 1 ? "Nothing was found of this user." : `Nothing was found of ${count(missing)} of ${plural(users, "user")}.`),
    " Check the id, which is compared byte for byte."),
  places.filter(({ unsearched }) => unsearched).map(({ place }) => notice("warn", literal(place), " did not answer the search, so it may hold more than was found.")),
  problem && notice("bad", prose(sentence(problem))),
];

const unreadable = (outcome) => outcome.unreadable > 0 && h("p.muted", `${count(outcome.unreadable)} more cannot be tied to any user, and may remain.`);

const oldTable = ({ table }) => ["old table ", literal(table)];

/** findings counts what was found, and only names the places that had nothing. */
export function findings({ places, old_tables = [] }) {
  const isEmpty = (outcome) => !outcome.found && !outcome.unsearched && !outcome.unreadable;
  const rows = [
    ...places.filter((outcome) => !isEmpty(outcome)).map((outcome) => [[literal(outcome.place), unreadable(outcome), problemOf(outcome)], count(outcome.found)]),
    ...old_tables.map((found) => [oldTable(found), count(found.rows)]),
  ];
  const empty = places.filter(isEmpty).map(({ place }) => place);
  return [rows.length > 0 && table(["Place", ">Found"], rows), empty.length > 0 && h("p.muted", "Nothing found in: ", literal(empty.join(", ")), ".")];
}

/** outcomes says of every place whether the removal is done or owed. */
export const outcomes = ({ places, old_tables = [] }) =>
  table(["Place", ">Found", ">Removed", "State"], [
    ...places.map((outcome) => [
      [literal(outcome.place), unreadable(outcome), problemOf(outcome)], count(outcome.found), count(outcome.removed),
      outcome.owed ? badge(outcome.problem ? "bad" : "warn", "owed") : badge("good", "done"),
    ]),
    ...old_tables.map((found) => [oldTable(found), count(found.rows), "0", badge("quiet", "left to its owner")]),
  ]);

export const statements = ({ statements }) =>
  statements && h("section.stack.statements", { "aria-label": "Statements" },
    h("p", h("strong", "For the owner of the old tables. "), "Crossfade hides these rows and cannot delete them. It does not keep these statements, so copy them now."),
    statements.map(({ server, rows, sql }) => h("div", h("p.muted", `${plural(rows, "row")} on `, literal(server)), command(sql))));

export const remains = ({ cannot_remove }) => h("ul.sentences", cannot_remove.map((text) => h("li", prose(text))));
