// Buttons that change something on the server.
import { may } from "../core/api.js";
import { h } from "../core/dom.js";
import { refresh } from "../core/live.js";

const TOAST_MS = 8000;

export function toast(text, tone) {
  const note = h(".toast", { "data-tone": tone, onclick: () => note.remove() }, text);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), TOAST_MS);
}

/** `role` is the least that may press it. A press while the last is under way does nothing. */
export function action(label, role, perform, { look = "plain", title } = {}) {
  async function onclick({ currentTarget: button, detail: clicks }) {
    // After the first click of two, another approval may have moved under the pointer.
    if (button.busy || clicks > 1) return;
    button.busy = true;
    try {
      await perform();
    } catch (error) {
      toast(error.message, "bad");
    }
    button.busy = false;
    refresh();
  }
  const refusal = !may(role) && `This needs the role ${role}.`;
  return h(
    `button.${look}`,
    { key: label, onclick, disabled: !!refusal, title: refusal || title },
    label,
  );
}
