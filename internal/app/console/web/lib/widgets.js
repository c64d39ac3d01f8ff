// The pieces that every page is made of. A tone is good, warn, bad, info or quiet.
import { query } from "./api.js";
import { h } from "./dom.js";
import { approximate, count, sentence, visible } from "./format.js";

export const href = (page, parameters) => `#/${page}${query(parameters)}`;

export const card = (id, title, aside, ...content) =>
  h("section.card", { id, "aria-label": title }, h("header", h("h2", title), h("div.aside", aside)), ...content);

export const heading = (title, text) => h("div.heading", h("h1", title), text && h("p.muted", text));

export const badge = (tone, text) => h(`span.badge.${tone}`, text);

const signs = { good: "✓", warn: "!", bad: "✕", info: "i", quiet: "–" };

/** sign tells a tone by shape as well as by colour. */
export const sign = (tone, label) => h(`span.sign.${tone}`, label ? { role: "img", "aria-label": label } : { "aria-hidden": "true" }, signs[tone]);

export const notice = (tone, ...content) => h(`div.notice.${tone}`, sign(tone), h("div", ...content));

export const empty = (...content) => h("p.empty", ...content);

/** literal shows text that came from outside. */
export const literal = (text) => h("bdi.literal", visible(text));

export const userLink = (id) => h("a", { href: href("events", { value: id }) }, literal(id));

/** prose shows the tracker's own sentences, in which commands stand between backticks. A MySQL account keeps its own. */
export const prose = (text) =>
  visible(text).split(/(`[^`]*`(?:@`[^`]*`)?)/).map((part, i) => (i % 2 ? h("code", part.includes("`@`") ? part : part.slice(1, -1)) : part));

/** failure shows an error in place of one part of a page. */
export const failure = (error) => notice("bad", prose(sentence(error.message)));

/** advice shows what to do next: a command that can be copied, or else a sentence. Words after the command are not copied. */
export function advice(whole) {
  if (!/^(migrator|verifier|tracker) /.test(whole)) return h("span", prose(whole));
  const end = whole.search(/, | to /);
  return end < 0 ? command(whole) : h("span", command(whole.slice(0, end)), prose(whole.slice(end)));
}

/** command shows a text with a button that copies it. */
export function command(text) {
  const copy = async ({ currentTarget: button }) => {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  };
  // A page that is not on localhost or HTTPS has no clipboard.
  return h("span.command", h("code", text), navigator.clipboard && h("button", { type: "button", onclick: copy, "aria-label": `Copy ${text}` }, "Copy"));
}

export const blockerList = (blockers) =>
  h("ul.blockers", blockers.map(({ gate, reason, next }) =>
    h("li", sign("bad"), h("div", h("p", h("strong", `${gate}: `), prose(reason)), advice(next)))));

/** table takes its columns' titles, where a leading ">" marks numbers. On a phone each row becomes a block. */
export function table(titles, rows) {
  const columns = titles.map((title) => ({ title: title.replace(/^>/, ""), class: title.startsWith(">") && "number" }));
  return h("table.table",
    h("thead", h("tr", columns.map((column) => h("th", { scope: "col", class: column.class }, column.title)))),
    h("tbody", rows.map((cells) =>
      h("tr", cells.map((cell, i) => h("td", { "data-title": columns[i].title, class: columns[i].class }, h("div", cell)))))));
}

export const tabs = (label, links) =>
  h("nav.tabs", { "aria-label": label }, links.map(({ text, to, current }) => h("a", { href: to, "aria-current": current && "true" }, text)));

export const field = (label, control) => h("label.field", h("span", label), control);

export const select = (name, options, chosen) =>
  h("select", { name }, options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));

/** rest says so if a list is only the start, and names the command that shows it all. */
export const rest = ({ items, total }, command) =>
  approximate(total) > items.length && h("p.footnote", `These are ${items.length} of ${count(total)}. For all of them: `, advice(command));
