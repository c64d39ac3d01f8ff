// The dialog of an erasure: a dry run, a question, and then the receipt.
import { eraseUser, Refused } from "../lib/api.js";
import { showIn, unlessRepeated } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { refresh } from "../lib/navigation.js";
import { keepToken, tokenFields } from "../lib/token.js";
import { failure, field, href, literal, notice } from "../lib/widgets.js";
import { findings, remains, stages, statements, warnings } from "./receipt.js";

const dialog = document.querySelector("#erasure");
const show = showIn(dialog);
let turn = 0; // the answer to an earlier dry run is dropped
let erasing = false;

const subject = (user) => h("p", "User ", h("strong", literal(user)));

const limits = (receipt) => h("details", h("summary", "What Crossfade cannot remove"), remains(receipt));

const link = (text, parameters) => h("a", { href: href("erasures", parameters) }, text);

addEventListener("hashchange", () => dialog.close());

function askForToken(refused, user) {
  show("Enter a token", tokenFields(refused), { close: "Cancel", confirm: h("button.primary", "Continue"), onsubmit: keepToken(refused, () => proposeErasure(user)) });
  dialog.querySelector("input").focus();
}

export async function proposeErasure(user) {
  if (erasing) return dialog.showModal();
  show("Erase this user?", [subject(user), h("p.muted", "Searching every store…")], { close: "Cancel" });
  const mine = ++turn;
  const plan = await eraseUser(user, { dry_run: true }).catch((error) => ({ error }));
  if (!dialog.open || mine !== turn) return;
  if (plan.error instanceof Refused) return askForToken(plan.error, user);
  if (plan.error) return show("Nothing was erased", [subject(user), failure(plan.error)]);

  const confirm = (event) => unlessRepeated(event) && erase(user, Object.fromEntries(new FormData(event.currentTarget.form)));
  show("Erase this user?", [
    subject(user),
    warnings(plan),
    h("p.muted", "Dry run: nothing was changed. In a store, each version of an event counts."),
    findings(plan),
    limits(plan),
    field("Reason, for the receipt and the history (optional)", h("input", { name: "reason", maxlength: 300, autocomplete: "off" })),
    h("label.choice", h("input", { type: "checkbox", name: "suppress", value: "true" }), h("span", "Also drop this user's later events, until ", h("code", "tracker unsuppress"))),
    notice("warn", "This cannot be undone."),
  ], {
    close: "Cancel",
    confirm: h("button.danger", { id: "confirm-erasure", type: "button", onclick: confirm }, plan.users_not_found ? "Erase anyway" : "Erase for good"),
    onsubmit: (event) => event.preventDefault(), // Enter in a field erases nothing
  });
}

async function erase(user, { reason, suppress }) {
  erasing = true;
  show("Erasing…", [subject(user), h("progress"), h("p.muted", "This waits for every tracker. Keep the page open to get the receipt.")], { close: null });
  try {
    const receipt = await eraseUser(user, { reason: reason.trim(), suppress });
    show(receipt.users_not_found ? "Erased, but nothing was found" : "The user is erased", [
      subject(user),
      warnings(receipt),
      notice(stages[receipt.stage].tone, stages[receipt.stage].meaning, receipt.suppress && " Later events are dropped."),
      h("p", "Receipt ", link(receipt.id, { id: receipt.id }), " shows what is done and owed."),
      findings(receipt),
      statements(receipt),
      limits(receipt),
    ]);
  } catch (error) {
    show("The erasure was not confirmed", [subject(user), failure(error), h("p", link("Erasures"), " shows whether it was stored. Asking again is safe.")]);
  }
  erasing = false;
  refresh();
}
