// The workspace's runs, newest first.
import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { money, span, words } from "../core/format.js";
import { go, href } from "../core/route.js";
import {
  card,
  chatLink,
  empty,
  live,
  page,
  pageOf,
  pager,
  select,
  table,
  when,
} from "../parts/page.js";
import { forest, rowsOf, runName } from "../parts/run-tree.js";
import { badge, runState } from "../parts/status.js";
import { run } from "./run.js";

const SUMMARY_CHARS = 200;

function row({ log, depth }) {
  return h(
    "tr",
    { key: log.id },
    h("td", h("a", { href: href("runs", log.id) }, runName({ log, depth }))),
    h("td", badge(runState(log))),
    h("td", chatLink(log.conversation)),
    h("td.fills.muted", log.summary.slice(0, SUMMARY_CHARS)),
    h("td.muted", words(log.wake_reason)),
    h("td.number", span(log.started_at, log.ended_at)),
    h("td.number", money(log.cost_cents)),
    h("td.number.muted", when(log.started_at)),
  );
}

export function runTable(newestFirst) {
  if (!newestFirst.length) return empty("No runs yet", "A message to an agent starts one.");
  const headings = [
    "Run",
    "Outcome",
    "Conversation",
    "Summary",
    "Woken by",
    "#Took",
    "#Cost",
    "#Started",
  ];
  return table(headings, rowsOf(forest(newestFirst.toReversed())).map(row));
}

export function runs(place, signal) {
  if (place.id) return run(place.id, signal);
  const { agent } = place.query;
  const choose = (chosen) => go("runs", null, { agent: chosen });
  const filter = (names) =>
    select("Agent", ["", ...names], agent ?? "", choose, (name) => name || "All agents");
  const load = () => call("workspace/runs", { agent, ...pageOf(place) });
  return page(
    "Runs",
    live(signal, () => call("workspace/agents"), filter),
    live(signal, load, (logs) => [card(null, runTable(logs)), pager(place, logs)]),
  );
}
