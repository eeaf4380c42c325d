// Everything in the workspace that waits for an answer.
import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { empty, live, page, PAGE_SIZE } from "../parts/page.js";
import { questionCards } from "../parts/questions.js";

export async function loadQuestions() {
  const [approvals, proposals] = await Promise.all([
    call("workspace/approvals"),
    call("workspace/orchestrations", { status: "proposed" }),
  ]);
  return { approvals, proposals };
}

function draw(questions) {
  const cards = questionCards(questions);
  if (!cards.length)
    return empty("Nothing waits for you", "Guardrail questions and proposals appear here.");
  const more = cards.length - PAGE_SIZE;
  return [cards.slice(0, PAGE_SIZE), more > 0 && h("p.muted", `and ${more} more`)];
}

export const approvals = (_place, signal) =>
  page("Approvals", [], live(signal, loadQuestions, draw));
