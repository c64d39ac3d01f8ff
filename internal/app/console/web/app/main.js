// Shows the page that the address names, and keeps it fresh.
import { Refused } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { failure } from "../lib/widgets.js";
import { erasures } from "../views/erasures.js";
import { events } from "../views/events.js";
import { findings } from "../views/findings.js";
import { history } from "../views/history.js";
import { overview } from "../views/overview.js";
import { rollups } from "../views/rollups.js";
import { freshness } from "./freshness.js";
import { signIn } from "./signin.js";

// A page is {title, every, load}. load(parameters) gives its content, again after `every` milliseconds if that is set.
const pages = { "": overview, events, rollups, findings, erasures, history };

const main = document.querySelector("main");
let turn = 0; // the answer to an earlier turn is dropped
let timer, shown;

function route() {
  const [, name, search] = location.hash.match(/^#\/([a-z]*)(?:\?(.*))?$/) ?? [];
  return { name: Object.hasOwn(pages, name) ? name : "", parameters: Object.fromEntries(new URLSearchParams(search)) };
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn;
  const { name, parameters } = route();
  const page = pages[name];
  const { content, error } = await page.load(parameters).then((content) => ({ content }), (error) => ({ error }));
  if (mine !== turn) return;
  main.removeAttribute("aria-busy");
  if (error instanceof Refused) {
    shown = null;
    freshness.clear();
    main.replaceChildren(signIn(error, refresh));
    main.querySelector("input").focus();
    return;
  }
  if (!error) {
    show(name, content);
    freshness.loaded(page.every);
  } else if (shown === location.hash) {
    freshness.failed(error);
  } else {
    shown = null;
    freshness.clear();
    patch(main, failure(error), h("p", h("button", { onclick: refresh }, "Try again")));
  }
  if (page.every && !document.hidden) timer = setTimeout(refresh, page.every);
}

function show(name, content) {
  const moved = shown !== location.hash;
  if (moved && main.dataset.page !== name) main.replaceChildren();
  patch(main, content);
  if (moved) main.querySelectorAll("form").forEach((form) => form.reset()); // to what the address says
  if (moved && shown !== undefined && document.activeElement === document.body) main.focus({ preventScroll: true });
  shown = location.hash;
  main.dataset.page = name;
}

function navigate() {
  const { name } = route();
  document.title = `${pages[name].title} · Crossfade`;
  for (const link of document.querySelectorAll("#top nav a")) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  if (main.dataset.page !== name) scrollTo(0, 0);
  main.setAttribute("aria-busy", "true");
  refresh();
}

document.querySelector("#skip").onclick = () => main.focus();
document.addEventListener("visibilitychange", () => !document.hidden && shown === location.hash && pages[route().name].every && refresh());
addEventListener("refresh", refresh);
addEventListener("hashchange", navigate);
navigate();
