// Runs, under the runs that they recover or work for.
import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { money, span } from "../core/format.js";
import { href } from "../core/route.js";
import { action } from "./actions.js";
import { badge, isOpen, runState } from "./status.js";

const MOST_ROWS = 200;

/** Trees in the form that `run/tree` gives, newest first, from logs that are oldest first. */
export function forest(logs) {
  const [nodes, firsts, roots] = [new Map(), new Map(), []];
  for (const log of logs) {
    const node = { log, subagents: [], attempts: [] };
    const first = firsts.get(log.parent_run_id);
    (first?.attempts ?? nodes.get(log.spawned_by_run_id)?.subagents ?? roots).push(node);
    nodes.set(log.id, node);
    firsts.set(log.id, first ?? node);
  }
  return roots.reverse();
}

export const rowsOf = (trees, depth = 0) =>
  trees.flatMap(({ log, subagents, attempts }) => [
    { log, depth },
    ...rowsOf([...subagents, ...attempts], depth + 1),
  ]);

export function runName({ log, depth }) {
  const name = log.spawned_by_run_id ? "subagent" : log.agent;
  const attributes = { style: { "--depth": depth }, "data-nested": depth > 0 };
  return h(
    "span.branch",
    attributes,
    name,
    log.attempt > 0 && h("small", ` attempt ${log.attempt}`),
  );
}

export function runTree(trees, currentId) {
  const rows = rowsOf(trees);
  const row = ({ log, depth }) =>
    h(
      "a.run-row",
      { key: log.id, href: href("runs", log.id), "aria-current": log.id === currentId && "true" },
      h("div", runName({ log, depth }), badge(runState(log))),
      h(
        "small.branch",
        { style: { "--depth": depth } },
        h("span", span(log.started_at, log.ended_at)),
        money(log.cost_cents),
      ),
    );
  return [
    rows.slice(0, MOST_ROWS).map(row),
    rows.length > MOST_ROWS && h("p.muted", `and ${rows.length - MOST_ROWS} more`),
  ];
}

/** What can be done about a closed run. `started` gets the id of the run that this starts. */
export function closedRunActions(log, started = () => {}) {
  if (isOpen(log) || log.spawned_by_run_id || log.goal_id || log.successor_run_id) return [];
  const start = (operation, given) => async () => started((await call(operation, given)).id);
  const approve = start("workspace/approve_plan", { run_id: log.id });
  return [
    log.mode === "plan" && log.delivered && action("Approve plan", "operator", approve),
    action("Retry", "member", start("run/retry", { run: log.id }), {
      title: "Send the message that woke this run again",
    }),
  ];
}
