// Asks for the token that a page was refused without.
import { h } from "../lib/dom.js";
import { keepToken, tokenFields } from "../lib/token.js";

export const signIn = (refused, retry) =>
  h("form.card.signin", { onsubmit: keepToken(refused, retry) }, h("h1", "Enter a token"), tokenFields(refused), h("button.primary", "Continue"));
