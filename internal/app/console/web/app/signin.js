// Asks for the token that a page was refused without.
import { tokens } from "../lib/api.js";
import { h, submitted } from "../lib/dom.js";
import { field, notice } from "../lib/widgets.js";

const subjects = { operate: "The site's status and its moves need", read: "Events, and all that quotes them, need" };

export function signIn({ right, status }, retry) {
  const onsubmit = submitted(({ token }) => {
    tokens.set(right, token.trim());
    retry();
  });
  return h("form.card.signin", { onsubmit },
    h("h1", "Enter a token"),
    h("p.muted", `${subjects[right]} a token from `, h("code", `http.tokens.${right}`), ". It is kept until this tab is closed."),
    tokens.get(right) && notice("warn", status === 403 ? `The token that you gave lacks the ${right} right.` : "The tracker does not know that token."),
    field(`Token with the ${right} right`, h("input", { name: "token", type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" })),
    h("button.primary", "Continue"));
}
