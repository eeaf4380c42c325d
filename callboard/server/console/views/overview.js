// Who is doing what, and what needs a person.
import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, money, sum } from "../core/format.js";
import { href } from "../core/route.js";
import { card, empty, live, page, stat, when } from "../parts/page.js";
import { questionCards } from "../parts/questions.js";
import { avatar, badge, runState } from "../parts/status.js";
import { loadQuestions } from "./approvals.js";
import { newConversation } from "./conversations.js";
import { runTable } from "./runs.js";
import { meter } from "./spend.js";

const MOST_AGENTS = 48;
const URGENCY = ["blocked", "stalled", "failed", "working", "queued", "idle"];

const load = () =>
  Promise.all([
    call("workspace/presence"),
    call("workspace/budgets"),
    call("workspace/runs"),
    loadQuestions(),
  ]);

function agentCard({ agent, activity, status, open_run_ids, last_active_at }, budget) {
  const lately = last_active_at ? when(last_active_at) : "has not run yet";
  return h(
    "a.agent",
    { key: agent, href: href("runs", null, { agent }) },
    h("header", avatar(agent), h("strong.clip", agent), badge(activity)),
    h(
      "small",
      open_run_ids.length ? count(open_run_ids.length, "open run") : lately,
      status === "paused" && " · over budget",
    ),
    budget && meter(budget),
  );
}

/** All of them by name, or if they are too many, those that most need a person. */
function agentCards(presence, budgets) {
  const budgetOf = new Map(budgets.map((budget) => [budget.agent, budget]));
  const byUrgency = presence.toSorted(
    (a, b) => URGENCY.indexOf(a.activity) - URGENCY.indexOf(b.activity),
  );
  const shown = presence.length > MOST_AGENTS ? byUrgency.slice(0, MOST_AGENTS) : presence;
  return [
    h(
      ".agents",
      shown.map((each) => agentCard(each, budgetOf.get(each.agent))),
    ),
    shown !== presence && h("p.muted", `and ${count(presence.length - MOST_AGENTS, "more agent")}`),
  ];
}

function draw([presence, budgets, logs, questions]) {
  if (!presence.length)
    return empty("This workspace has no agents", "Declare some when you start the server.");
  const cards = questionCards(questions);
  const undelivered = logs.filter((log) =>
    ["completed but empty", "failed", "dead"].includes(runState(log)),
  );
  return [
    h(
      ".stats",
      stat(
        "Open runs",
        sum(presence, (each) => each.open_run_ids.length),
        { to: href("runs") },
      ),
      stat("Waiting for you", cards.length, {
        to: href("approvals"),
        tone: cards.length > 0 && "warn",
      }),
      stat(`Failed or empty, of the last ${logs.length}`, undelivered.length, {
        to: href("runs"),
        tone: undelivered.length > 0 && "bad",
      }),
      stat("Spent this month", money(sum(budgets, (each) => each.spent_cents)), {
        to: href("spend"),
      }),
    ),
    agentCards(presence, budgets),
    cards.length > 0 && h(".questions", { key: "questions" }, cards.slice(0, 2)),
    card("Latest runs", runTable(logs.slice(0, 12))),
  ];
}

export const overview = (_place, signal) =>
  page("Overview", newConversation(), live(signal, load, draw));
