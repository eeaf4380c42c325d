// States, in words and in colour. The colour never stands alone.
import { h } from "../core/dom.js";
import { words } from "../core/format.js";

const TONES = {
  live: ["working", "running", "inProgress", "busy", "starting"],
  good: ["delivered", "completed", "passed"],
  warn: [
    "blocked",
    "stalled",
    "looping",
    "paused",
    "warning",
    "objected",
    "completed but empty",
    "taken over",
  ],
  bad: ["failed", "dead", "down", "over budget"],
};

export const toneOf = (state) =>
  Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "quiet";
export const badge = (state) => h("span.badge", { "data-tone": toneOf(state) }, words(state));
export const isOpen = (log) => log.status === "pending" || log.status === "running";

/** A run's `status` is `completed` even if it was stopped or handed nothing in. This says which. */
export function runState(log) {
  if (isOpen(log)) {
    if (!["alive", "productive"].includes(log.liveness)) return log.liveness;
    return log.status === "pending" ? "queued" : "working";
  }
  if (log.delivered) return "delivered";
  if (log.status === "error") return log.liveness === "dead" ? "dead" : "failed";
  return ["stopped", "shutdown"].includes(log.stop_reason)
    ? log.stop_reason
    : "completed but empty";
}

/** The same for a ticket, a pipeline run or a step. */
export const workState = ({ status, delivered }) =>
  status === "completed" && !delivered ? "completed but empty" : status;

export function avatar(name) {
  const letters = [...name];
  const hue = letters.reduce((hash, each) => (hash * 47 + each.codePointAt(0) * 13) % 360, 0);
  return h("span.avatar", { style: { "--hue": hue }, "aria-hidden": "true" }, letters[0]);
}
