// Keyboard shortcuts. None of them changes anything on the server.
import { h } from "./dom.js";
import { go } from "./route.js";
import { dialog } from "../parts/dialog.js";

export function showKeys(views) {
  const keys = [
    ...Object.values(views).map((view) => [`g ${view.key}`, view.title]),
    ["/", "The message box, or the filter"],
    ["Enter", "Send; with Shift, a new line"],
    ["Esc", "Leave a field, or close a dialog"],
    ["?", "This list"],
  ];
  const rows = keys.map(([key, what]) => [h("dt", h("kbd", key)), h("dd", what)]);
  dialog("Keyboard", h("dl.facts", rows));
}

export function listenToKeys(views, signal) {
  let previous;
  function pressed(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
    if (event.target.matches("input, textarea, select")) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    const view =
      previous === "g" && Object.keys(views).find((name) => views[name].key === event.key);
    previous = event.key;
    if (view) go(view);
    else if (event.key === "?") showKeys(views);
    else if (event.key === "/") {
      event.preventDefault();
      (document.querySelector("main textarea") ?? document.querySelector("main input"))?.focus();
    }
  }
  addEventListener("keydown", pressed, { signal });
}
