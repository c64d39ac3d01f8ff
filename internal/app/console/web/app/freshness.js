// Tells how old the page's data is, and warns when it should have been renewed.
import { tokens } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { duration, moment, sentence } from "../lib/format.js";
import { refresh } from "../lib/navigation.js";
import { notice, prose } from "../lib/widgets.js";

const grace = 12_000; // a status can take 9 s while a pod hangs

let last = null; // {at, every, error}

function label(stale) {
  const waited = duration(Date.now() - last.at);
  if (stale) return h("span.pulse.bad", `Stale for ${waited}`);
  if (last.every) return h("span.pulse.good", "Live");
  return [h("span.pulse.quiet", `${waited} old`), h("button.small", { onclick: refresh }, "Refresh")];
}

function signOut() {
  tokens.forget();
  location.reload();
}

function draw() {
  const stale = Boolean(last && (last.error || (last.every && Date.now() - last.at > last.every + grace)));
  document.body.classList.toggle("stale", stale);
  patch(document.querySelector("#freshness"), last && label(stale), tokens.get("operate") && h("button.small", { onclick: signOut }, "Sign out"));
  // The text stands still, since a screen reader reads each change of an alert.
  patch(document.querySelector("#stale"), stale && notice("bad",
    h("strong", `This page is stale: it shows ${moment(last.at)} UTC. `),
    prose(sentence(last.error?.message ?? "the tracker is slow to answer")), " ",
    last.every ? "It keeps trying." : h("button.small", { onclick: refresh }, "Try again")));
}

function set(next) {
  last = next;
  draw();
}

export const freshness = {
  loaded: (every) => set({ at: Date.now(), every }),
  failed: (error) => set({ ...last, error }),
  clear: () => set(null),
};

setInterval(draw, 1000);
