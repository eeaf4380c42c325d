// The message box. It keeps its text until the server has stored it.
import { call, may, newKey, session } from "../core/api.js";
import { h } from "../core/dom.js";
import { toast } from "./actions.js";

export function composer(conversation, sent) {
  const slot = `callboard.draft:${JSON.stringify([session.grant.user, session.workspace, conversation])}`;
  // The key stays with the text, so sending again after a lost answer stores nothing twice.
  let draft = JSON.parse(sessionStorage.getItem(slot)) ?? { text: "" };
  let sending = false;

  function oninput() {
    draft = { text: box.value, key: newKey() };
    sessionStorage.setItem(slot, JSON.stringify(draft));
  }

  async function send() {
    const message = draft;
    if (sending || !message.text.trim()) return;
    sending = true;
    try {
      const { answer } = await call("chat/send", { conversation, ...message });
      if (answer) toast(answer.summary);
      if (box.value.startsWith(message.text)) box.value = box.value.slice(message.text.length);
      oninput();
      sent();
    } catch (error) {
      toast(`${error.message} Your message is still in the box.`, "bad");
    }
    sending = false;
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send();
  }

  const disabled = !may("member");
  const box = h(
    "textarea",
    { rows: 1, "aria-label": "Message", disabled, oninput, onkeydown },
    draft.text,
  );
  const button = h("button.primary", { disabled, onclick: send }, "Send");
  const element = h(".composer", box, button);
  element.address = (agent, working) => {
    button.textContent = working ? "Steer" : "Send";
    const hint = working ? `Steer ${agent}: heard at its next turn` : `Message ${agent}`;
    box.placeholder = disabled ? "A viewer cannot send messages" : hint;
  };
  return element;
}
