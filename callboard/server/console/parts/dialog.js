// Modal dialogs and their fields.
import { h } from "../core/dom.js";
import { refresh } from "../core/live.js";

export const field = (label, control) => h("label.field", h("span", label), control);
export const choice = (name, values) =>
  h(
    "select",
    { name },
    values.map((value) => h("option", { value }, value || "nobody")),
  );

/** `submit` gets the named fields. If it fails, the dialog stays open and says why. */
export function dialog(title, content, verb, submit) {
  const problem = h("p.problem", { role: "alert" });
  const confirm = verb && h("button.primary", verb);
  const cancel = h("button", { type: "button", onclick: () => box.close() }, "Close");
  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
      box.close();
      refresh();
    } catch (error) {
      problem.textContent = error.message;
    }
    confirm.disabled = false;
  }
  const form = h(
    "form",
    { onsubmit },
    h("h2", title),
    content,
    problem,
    h(".buttons", cancel, confirm),
  );
  const box = h("dialog", { "aria-label": title, onclose: () => box.remove() }, form);
  document.body.append(box);
  box.showModal();
}
