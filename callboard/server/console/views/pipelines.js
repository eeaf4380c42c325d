// The declared pipelines, their runs, and one run step by step.
import { call, newKey } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, json, money, span } from "../core/format.js";
import { go, href } from "../core/route.js";
import { action } from "../parts/actions.js";
import { dialog, field } from "../parts/dialog.js";
import { card, empty, facts, live, page, pageOf, pager, table, when } from "../parts/page.js";
import { badge, isOpen, toneOf, workState } from "../parts/status.js";
import { runTable } from "./runs.js";

const MOST_PIPS = 30;

/** Steps in columns: each stands to the right of all that it needs. */
function flow(steps, drawStep) {
  const byId = new Map(steps.map((step) => [step.id, step]));
  const depths = new Map();
  function depthOf({ id, needs = [] }) {
    const before = needs.filter((need) => byId.has(need)).map((need) => byId.get(need));
    if (!depths.has(id)) depths.set(id, Math.max(-1, ...before.map(depthOf)) + 1);
    return depths.get(id);
  }
  const columns = [];
  for (const step of steps) (columns[depthOf(step)] ??= []).push(drawStep(step));
  return h(
    ".flow",
    columns.map((column) => h(".steps", column)),
  );
}

const aboutStep = ({ agent, needs }) =>
  h("small", agent ?? "function", needs?.length > 0 && ` · after ${needs.join(", ")}`);

function declared({ name, steps, triggers, budget_cents }) {
  function start() {
    const key = newKey();
    dialog(
      `Start ${name}`,
      field("Input, as JSON (optional)", h("textarea", { name: "input", rows: 4 })),
      "Start",
      async ({ input }) => {
        const started = await call("workspace/start_pipeline", {
          name,
          key,
          input: JSON.parse(input.trim() || "null"),
        });
        go("pipelines", started.id);
      },
    );
  }
  const terms = [
    ...triggers.map(({ event }) => `on ${event}`),
    budget_cents > 0 && `budget ${money(budget_cents)}`,
  ];
  return h(
    "section.card",
    { key: name },
    h(
      "h2",
      name,
      h("small", terms.filter(Boolean).join(" · ")),
      action("Start", "operator", start),
    ),
    flow(steps, (step) => h(".step", h("strong", step.id), aboutStep(step))),
  );
}

function row(run) {
  const steps = Object.entries(run.steps);
  const pip = ([id, step]) =>
    h("i.pip", { title: `${id}: ${workState(step)}`, "data-tone": toneOf(workState(step)) });
  const done = steps.filter(([, step]) => step.status === "completed").length;
  return h(
    "tr",
    { key: run.id },
    h("td", h("a", { href: href("pipelines", run.id) }, run.pipeline)),
    h("td", badge(workState(run))),
    h("td.fills", steps.slice(0, MOST_PIPS).map(pip), h("small", ` ${done} of ${steps.length}`)),
    h("td.number", span(run.started_at, run.ended_at)),
    h("td.number", money(run.cost_cents)),
    h("td.number.muted", when(run.started_at)),
  );
}

function drawOne([run, known, logs]) {
  // A step names its run only once that has closed.
  const open = logs.filter((log) => log.pipeline_run_id === run.id && isOpen(log));
  const terms = known.find((each) => each.name === run.pipeline)?.steps ?? [];
  const steps = Object.keys(run.steps).map((id) => terms.find((step) => step.id === id) ?? { id });
  function drawStep(step) {
    const state = run.steps[step.id];
    const said = state.error ?? state.output;
    return h(
      ".step",
      h(".buttons", h("strong", step.id), badge(workState(state))),
      terms.includes(step) && aboutStep(step),
      h(
        "small",
        `${count(state.attempts, "attempt")} · ${money(state.cost_cents)} `,
        state.run_id && h("a", { href: href("runs", state.run_id) }, "run"),
      ),
      said !== null && h("pre", { tabindex: 0 }, json(said)),
    );
  }
  const warning = h("p", "Its running steps stop, and no more start.");
  const cancel = () =>
    dialog("Cancel this run?", warning, "Cancel run", () =>
      call("workspace/cancel_pipeline_run", { run_id: run.id }),
    );
  const about = facts({
    Status: badge(workState(run)),
    Cost: money(run.cost_cents),
    Started: when(run.started_at),
    Input: run.input !== null && h("pre", json(run.input)),
  });
  const button =
    run.status === "running" && action("Cancel run", "operator", cancel, { look: "danger" });
  return page(
    run.pipeline,
    button,
    card(null, about),
    card("Steps", flow(steps, drawStep)),
    open.length > 0 && card("Open runs", runTable(open)),
  );
}

export function pipelines(place, signal) {
  const known = () => call("workspace/pipelines");
  const loadOne = () =>
    Promise.all([
      call("workspace/pipeline_run", { run_id: place.id }),
      known(),
      call("workspace/runs"),
    ]);
  if (place.id) return live(signal, loadOne, drawOne);
  const load = () => Promise.all([call("workspace/pipeline_runs", pageOf(place)), known()]);
  const headings = ["Pipeline", "Status", "Steps", "#Took", "#Cost", "#Started"];
  const draw = ([all, infos]) => [
    infos.map(declared),
    card(
      "Runs",
      all.length
        ? table(headings, all.map(row))
        : empty(
            "No pipeline has run yet",
            !infos.length && "Declare pipelines when you open the runtime.",
          ),
    ),
    pager(place, all),
  ];
  return page("Pipelines", [], live(signal, load, draw));
}
