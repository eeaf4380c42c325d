// One run: its transcript, its log, and the attempts and subagents around it.
import { call } from "../core/api.js";
import { h, render } from "../core/dom.js";
import { moment, money, number, words } from "../core/format.js";
import { poll } from "../core/live.js";
import { go } from "../core/route.js";
import { action } from "../parts/actions.js";
import { chatLink, facts, idLink } from "../parts/page.js";
import { closedRunActions, rowsOf, runTree } from "../parts/run-tree.js";
import { badge, isOpen, runState } from "../parts/status.js";
import { transcript } from "../transcript/view.js";

function controls(log) {
  if (!isOpen(log)) return closedRunActions(log, (id) => go("runs", id));
  const send = (method) => () => call(`run/${method}`, { run: log.id });
  return [
    action("Pause", "member", send("pause"), { title: "Hold it before its next model call" }),
    action("Resume", "operator", send("resume")),
    action("Stop", "member", send("stop"), { look: "danger" }),
  ];
}

function logFacts(log) {
  return facts({
    Conversation: chatLink(log.conversation),
    Ticket: idLink("tickets", log.ticket_id),
    Pipeline: idLink("pipelines", log.pipeline_run_id),
    Status: `${log.status}, ${log.delivered ? "delivered" : "not delivered"}`,
    Liveness: log.liveness,
    "Stop reason": log.stop_reason && words(log.stop_reason),
    "Error family": log.error_family && words(log.error_family),
    "Woken by": words(log.wake_reason),
    Mode: log.mode,
    Model: log.model ?? log.adapter,
    "Paid by": log.credential_source,
    Turns: log.turns,
    "Tokens in": number(log.input_tokens),
    "Tokens out": number(log.output_tokens),
    Cache: `${number(log.cache_read_tokens)} read, ${number(log.cache_write_tokens)} written`,
    Cost: money(log.cost_cents),
    Started: moment(log.started_at),
    Id: h("code", log.id),
  });
}

export function run(id, signal) {
  const [header, aside] = [
    h("header", h("h1", "Run")),
    h("aside.details", { "aria-label": "Details" }),
  ];
  function show(tree) {
    const { log } = rowsOf([tree]).find((row) => row.log.id === id);
    const title = h("h1.clip", `${log.agent} in `, chatLink(log.conversation));
    render(header, title, badge(runState(log)), h(".buttons", controls(log)));
    render(aside, h("h2", "Run tree"), runTree([tree], id), h("h2", "Log"), logFacts(log));
  }
  // The transcript says what is wrong, if anything is.
  const reload = poll(
    signal,
    () => call("run/tree", { run: id }),
    show,
    () => {},
  );
  const rows = transcript(signal, "run/events", { run: id }, reload);
  return h(".talk", header, h(".thread", rows.element), aside);
}
