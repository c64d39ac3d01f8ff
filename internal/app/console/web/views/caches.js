// What this tracker has counted of each cache.
import { h } from "../lib/dom.js";
import { count, sentence, share } from "../lib/format.js";
import { badge, card, empty, literal, prose, table } from "../lib/widgets.js";

const row = ({ name, ttl, available, hits, misses, evictions, load_failures }) => [
  [h("strong", literal(name)), " ", h("span.muted", `ttl ${ttl}`), " ", !available && badge("bad", "store down"), " ",
    load_failures > 0 && badge("warn", `${count(load_failures)} loads failed`)],
  hits + misses ? share(hits, hits + misses) : "–",
  ...[hits, misses, evictions].map(count),
];

export const cachesCard = ({ value, error }) =>
  card("caches", "Caches", "at this tracker, since it started",
    value ? table(["Cache", ">Hit rate", ">Hits", ">Misses", ">Evictions"], value.caches.map(row)) : empty(prose(sentence(error?.message ?? "loading"))));
