// What the agents have spent, against their budgets.
import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, money, sum } from "../core/format.js";
import { go, href } from "../core/route.js";
import { chart } from "../parts/chart.js";
import { card, empty, live, page, select, stat, table, when } from "../parts/page.js";
import { badge, toneOf } from "../parts/status.js";

const CHARTED_RUNS = 1000;
const MOST_AGENTS = 200;

const monthsAgo = (months, now = new Date()) =>
  new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - months)).toISOString().slice(0, 7);

function standing({ status, cap_cents, incidents }) {
  if (status === "paused") return "over budget";
  if (!cap_cents) return "no budget";
  return incidents.some((each) => each.cap_cents === cap_cents) ? "warning" : "within budget";
}

export function meter(budget) {
  const { spent_cents, cap_cents } = budget;
  const width = `${cap_cents ? Math.min(100, (100 * spent_cents) / cap_cents) : 0}%`;
  return h(
    ".meter",
    { "data-tone": toneOf(standing(budget)) },
    h(".track", h("i", { style: { width } })),
    h("small", money(spent_cents), cap_cents ? ` of ${money(cap_cents)}` : ", no budget"),
  );
}

/** The month's total after each closed run, counted back from what it is now. */
function history(logs, month, totalCents) {
  // A run's cost includes its subagents', which have logs of their own.
  const own = new Map(logs.map((log) => [log.id, log.cost_cents ?? 0]));
  for (const { spawned_by_run_id: parent, cost_cents } of logs) {
    if (own.has(parent)) own.set(parent, Math.max(0, own.get(parent) - cost_cents));
  }
  const closed = logs.filter((log) => log.ended_at?.startsWith(month));
  closed.sort((a, b) => Date.parse(b.ended_at) - Date.parse(a.ended_at));
  const points = [{ at: Date.now(), cents: totalCents }];
  let cents = totalCents;
  for (const log of closed) {
    points.push({ at: Date.parse(log.ended_at), cents });
    cents = Math.max(0, cents - own.get(log.id));
  }
  if (closed.length) points.push({ at: Date.parse(closed.at(-1).started_at), cents });
  return points.reverse();
}

function overTime(budgets, logs, agent) {
  const own = budgets.filter((each) => !agent || each.agent === agent);
  const points = history(
    logs,
    monthsAgo(0),
    sum(own, (each) => each.spent_cents),
  );
  // Budgets add up to a limit only if every agent has one.
  const capCents = own.every((each) => each.cap_cents) ? sum(own, (each) => each.cap_cents) : 0;
  if (points.length < 2) return card(null, empty("No run has closed this month"));
  const title = [
    agent ?? "All agents",
    h("small", `the month's total, over the latest ${count(points.length - 2, "closed run")}`),
  ];
  return card(title, chart(points, capCents));
}

function row(budget, query) {
  const { agent, incidents } = budget;
  const incident = ({ threshold, at }) =>
    h("div", threshold === "hard" ? "exhausted " : "warned ", when(at));
  return h(
    "tr",
    { key: agent },
    h("td", h("a", { href: href("spend", null, { ...query, agent }) }, agent)),
    h("td", badge(standing(budget))),
    h("td.fills", meter(budget)),
    h("td.muted", incidents.map(incident)),
  );
}

export function spend({ query }, signal) {
  const { agent, month = monthsAgo(0) } = query;
  const current = month === monthsAgo(0);
  const load = () =>
    Promise.all([
      call("workspace/budgets", { month }),
      current && call("workspace/runs", { agent, limit: CHARTED_RUNS }),
    ]);

  function draw([budgets, logs]) {
    const over = budgets.filter((each) => each.status === "paused").length;
    const dearest = budgets.toSorted((a, b) => b.spent_cents - a.spent_cents).slice(0, MOST_AGENTS);
    return [
      h(
        ".stats",
        stat(`Spent in ${month} (UTC)`, money(sum(budgets, (each) => each.spent_cents))),
        stat("Budgeted", money(sum(budgets, (each) => each.cap_cents))),
        stat("Agents over budget", over, { tone: over > 0 && "bad" }),
      ),
      current && overTime(budgets, logs, agent),
      card(
        null,
        table(
          ["Agent", "Standing", "Spend of closed runs", "Incidents"],
          dearest.map((each) => row(each, query)),
        ),
      ),
      budgets.length > MOST_AGENTS &&
        h("p.muted", `and ${count(budgets.length - MOST_AGENTS, "agent")} that spent less`),
    ];
  }

  const months = Array.from({ length: 12 }, (_, index) => monthsAgo(index));
  const tools = [
    agent && h("a", { href: href("spend", null, { month: query.month }) }, "All agents"),
    select("Month", months, month, (chosen) => go("spend", null, { agent, month: chosen })),
  ];
  return page("Spend", tools, live(signal, load, draw));
}
