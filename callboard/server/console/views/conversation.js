// One conversation: its transcript, its controls and its runs.
import { call, may } from "../core/api.js";
import { h, render } from "../core/dom.js";
import { money, shortIds, sum } from "../core/format.js";
import { poll, refresh } from "../core/live.js";
import { action, toast } from "../parts/actions.js";
import { composer } from "../parts/composer.js";
import { dialog, field } from "../parts/dialog.js";
import { facts, select, when } from "../parts/page.js";
import { questionCards } from "../parts/questions.js";
import { forest, runTree } from "../parts/run-tree.js";
import { badge, isOpen, runState } from "../parts/status.js";
import { transcript } from "../transcript/view.js";
import { loadQuestions } from "./approvals.js";

export const MODES = ["chat", "plan", "review", "orchestrate"];

function controls(info, working, chat) {
  const note = field(
    "A note for the agents, who also hear which files changed",
    h("textarea", { name: "note", rows: 3 }),
  );
  const handBack = () =>
    dialog("Hand back", note, "Hand back", (given) => chat("hand_back", given));
  const mode = select("Mode", MODES, info.mode ?? "chat", (chosen) =>
    chat("set_mode", { mode: chosen })
      .catch((error) => toast(error.message, "bad"))
      .then(refresh),
  );
  mode.disabled = !may("member");
  return [
    mode,
    info.takeover
      ? action("Hand back", "operator", handBack, { look: "primary" })
      : action("Take over", "operator", () => chat("take_over"), {
          title: "Hold every run at its next turn",
        }),
    working && action("Stop", "member", () => chat("stop"), { look: "danger" }),
  ];
}

function takeoverNotice({ by, at }, open) {
  const busy = open.some((log) => runState(log) === "working");
  const advice = busy
    ? "A run is still finishing its turn; wait before you edit."
    : "The agents wait until it is handed back.";
  return h(
    ".question",
    { key: "takeover" },
    h("p", `Taken over${by ? ` by ${by}` : ""} `, when(at), `. ${advice}`),
  );
}

function details(info, logs, goal) {
  const topLevel = logs.filter((log) => !log.spawned_by_run_id);
  const unpriced = topLevel.some((log) => log.cost_cents === null);
  return [
    facts({
      Agent: info.agent,
      Members: info.members?.join(", "),
      Repos: info.repos?.map((repo) => repo.name || repo.path).join(", "),
      Goal: goal && badge(goal.status),
      Cost: `${unpriced ? "at least " : ""}${money(sum(topLevel, (log) => log.cost_cents ?? 0))}`,
      Started: when(info.created_at),
    }),
    info.todo && [
      h("h2", "To do"),
      h(
        "ul",
        info.todo.map(({ text, done }) => h("li", done ? h("s", text) : text)),
      ),
    ],
    h("h2", "Run tree"),
    logs.length ? runTree(forest(logs)) : h("p.muted", "No runs yet."),
  ];
}

export function conversation(name, signal) {
  const chat = (method, given) => call(`chat/${method}`, { conversation: name, ...given });
  const [header, asking] = [h("header", h("h1.clip", shortIds(name))), h(".asking")];
  const aside = h("aside.details", { "aria-label": "Details" });

  function show([info, logs, goal, { approvals, proposals }]) {
    const open = logs.filter(isOpen);
    const latest = (open.length ? open : logs).findLast((log) => !log.spawned_by_run_id);
    const ours = (each) => each.conversation === name;
    render(
      header,
      h("h1.clip", { title: name }, shortIds(name)),
      latest && badge(runState(latest)),
      h(
        ".buttons",
        { key: "controls" },
        controls(info, open.length > 0 || goal?.status === "active", chat),
      ),
    );
    render(
      asking,
      info.takeover && takeoverNotice(info.takeover, open),
      questionCards({ approvals: approvals.filter(ours), proposals: proposals.filter(ours) }),
    );
    render(aside, details(info, logs, goal));
    box.address(
      info.agent,
      open.some((log) => log.agent === info.agent),
    );
  }

  const load = () => Promise.all([chat("info"), chat("runs"), chat("goal"), loadQuestions()]);
  // The transcript says what is wrong, if anything is.
  const reload = poll(signal, load, show, (error) => (box.hidden = error.kind === "NotFound"));
  const rows = transcript(signal, "chat/events", { conversation: name, replay: true }, reload);
  const box = composer(name, () => rows.toEnd());
  return h(".talk", header, h(".thread", rows.element, asking, box), aside);
}
