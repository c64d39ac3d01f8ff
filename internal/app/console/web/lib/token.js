// The parts of a form that asks for the token that a request was refused without.
import { tokens } from "./api.js";
import { h, submitted } from "./dom.js";
import { field, notice } from "./widgets.js";

const subjects = {
  operate: "The site's status and its moves need",
  read: "Events, and all that quotes them, need",
  erase: "Erasures and their receipts need",
};

export const tokenFields = ({ right, status }) => [
  h("p.muted", `${subjects[right]} a token from `, h("code", `http.tokens.${right}`), ". It is kept until this tab is closed."),
  tokens.get(right) && notice("warn", status === 403 ? `The token that you gave lacks the ${right} right.` : "The tracker does not know that token."),
  field(`Token with the ${right} right`, h("input", { name: "token", type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" })),
];

export const keepToken = ({ right }, retry) =>
  submitted(({ token }) => {
    tokens.set(right, token.trim());
    retry();
  });
