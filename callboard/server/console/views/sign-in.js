// Asks for a token.
import { session } from "../core/api.js";
import { h } from "../core/dom.js";
import { field } from "../parts/dialog.js";

export function signIn(problem, enter) {
  const token = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "\\s*[!-~]+\\s*",
  });
  function onsubmit(event) {
    event.preventDefault();
    session.token = token.value.trim();
    enter();
  }
  return h(
    "main.sign-in",
    h(
      "form.card",
      { onsubmit },
      h("h1.brand", h("img", { src: "icon.svg", alt: "" }), "Callboard"),
      h(
        "p.muted",
        "Open the link that the server printed, or paste a token. The owner's is in the file ",
        h("code", "token"),
        " of the data directory.",
      ),
      field("Token", token),
      h("p.problem", { role: "alert" }, problem),
      h("button.primary", "Sign in"),
    ),
  );
}
