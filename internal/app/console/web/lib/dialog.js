// The frame of a dialog that asks before a change.
import { h } from "./dom.js";

/** showIn fills a dialog and opens it. Focus goes to the harmless button, so that a second Enter changes nothing. */
export const showIn = (dialog) => (title, content, { close = "Close", confirm, onsubmit } = {}) => {
  const cancel = close && h("button", { type: "button", onclick: () => dialog.close() }, close);
  const heading = h("h2", { id: dialog.getAttribute("aria-labelledby") }, title);
  dialog.replaceChildren(h("form", { onsubmit }, heading, h("div.stack", content), h("footer", cancel, confirm)));
  if (!dialog.open) dialog.showModal();
  if (cancel) cancel.focus({ preventScroll: true });
  dialog.scrollTop = 0;
};

/** unlessRepeated guards a button that can appear under the pointer between the two clicks of a double click. */
export const unlessRepeated = ({ detail }) => detail < 2;
