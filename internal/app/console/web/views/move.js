// The dialog of a move: a dry run, a question, and then the move from just the position that was shown.
import { post } from "../lib/api.js";
import { showIn, unlessRepeated } from "../lib/dialog.js";
import { h, submitted } from "../lib/dom.js";
import { refresh } from "../lib/navigation.js";
import { advice, blockerList, failure, field, notice } from "../lib/widgets.js";

const dialog = document.querySelector("#move");
const show = showIn(dialog);
let turn = 0; // the answer to an earlier dry run is dropped
let moving = false;

const ask = ({ phase, position }, more) =>
  post("v1/console/moves", { phase, percent: phase === "cassandra-read" ? position.percent : undefined, ...more });

const route = ({ from, steps }) => h("ol.route", [from.name, ...steps].map((name) => h("li", h("code", name))));

function showBlocked(result) {
  const [state, steps] = result.steps.length ? ["stopped on its way", route(result)] : ["is blocked", h("p.muted", "It changes nothing.")];
  show(`The move to ${result.to.name} ${state}`, [steps, blockerList(result.blockers)]);
}

export async function proposeMove(stop) {
  if (moving) return dialog.showModal();
  show(`Move to ${stop.name}?`, h("p.muted", "Checking the gates…"), { close: "Cancel" });
  const mine = ++turn;
  const plan = await ask(stop, { dry_run: true }).catch((error) => ({ error }));
  if (!dialog.open || mine !== turn) return;
  if (plan.error) return show("The dry run failed", [failure(plan.error), h("p", "From a terminal: ", advice(stop.command))]);
  if (plan.blockers.length) return showBlocked(plan);
  if (!plan.steps.length) return show(`The site is in ${stop.name} already`, null);

  const dropped = plan.from.writes.filter((store) => !plan.to.writes.includes(store));
  show(`Move to ${stop.name}?`, [
    h("p.muted", "Dry run: every gate is open. The fleet would take these steps."),
    route(plan),
    dropped.map((store) => notice("warn", `${store} gets no new events from then on, so using it again needs a backfill and a verification.`)),
    field("Reason, for the history (optional)", h("input", { name: "reason", maxlength: 500, autocomplete: "off" })),
  ], {
    close: "Cancel",
    confirm: h("button.primary", { id: "confirm", onclick: unlessRepeated }, `Move to ${stop.name}`),
    onsubmit: submitted(({ reason }) => move(plan, reason)),
  });
}

async function move({ from, to }, reason) {
  moving = true;
  show(`Moving to ${to.name}…`, [h("progress"), h("p.muted", "Each step waits for every tracker. The move goes on if you leave this page.")], { close: null });
  try {
    const result = await ask(to, { from: from.position, reason });
    if (result.blockers.length) showBlocked(result);
    else show(`Moved to ${to.name}`, [route(result), notice("good", "Every tracker has followed.")]);
  } catch (error) {
    show("The move was not confirmed", [failure(error), h("p.muted", "The overview shows where the site stands now.")]);
  }
  moving = false;
  refresh();
}
