// How each kind of row looks. `set(fields)` changes a row at a person's wish.
import { h } from "../core/dom.js";
import { count, json, money, shortIds, span, words } from "../core/format.js";
import { href } from "../core/route.js";
import { closedRunActions } from "../parts/run-tree.js";
import { avatar, badge, runState, toneOf } from "../parts/status.js";
import { diffBlock, diffCounts, diffOf } from "./diff.js";
import { prose } from "./prose.js";

const GIST_CHARS = 200;
const IMAGES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const NOTE_TONES = {
  bad: ["error", "sandboxViolation", "denied"],
  warn: ["approval", "doomLoop", "retry", "fallback", "reminder", "wrapUp", "paused", "wakeLimit"],
};

const attachment = ({ data, media_type, name }) =>
  IMAGES.includes(media_type)
    ? h("img.attachment", {
        src: `data:${media_type};base64,${data}`,
        alt: name || "An attached image",
      })
    : h("p.muted", `Attached: ${name || media_type}`);

const fold = (open, toggle, ...content) =>
  h("button.fold", { "aria-expanded": String(open), onclick: toggle }, content);

function message({ message: { author, agent, at, text, attachments = [] }, steers }) {
  const time = at && new Date(at).toLocaleTimeString([], { timeStyle: "short" });
  return h(
    ".message",
    h(
      "header",
      h("strong", agent ?? author ?? "Message"),
      h("small", time, steers && " · steered the run"),
    ),
    h(".prose", text),
    attachments.map(attachment),
  );
}

function run(row, set) {
  const [, agent = "Agent", model, reason] = row.start?.match(/^(.*) on (.*) \((\w+)\)$/) ?? [];
  const name = row.nested || row.log?.spawned_by_run_id ? "subagent" : (row.log?.agent ?? agent);
  const about = [model, reason && reason !== "userMessage" && words(reason)].filter(Boolean);
  const toggle = () => set({ folded: !row.folded });
  return h(
    ".speaker",
    fold(!row.folded, toggle, avatar(name), h("strong", name), h("small", about.join(" · "))),
    (row.folded || !row.log) && badge(row.log ? runState(row.log) : "open"),
  );
}

function thinking(row, set) {
  const gist = !row.open && h("span.clip", row.text.slice(0, GIST_CHARS));
  return h(
    ".thinking",
    fold(!!row.open, () => set({ open: !row.open }), h("b", "Thinking"), gist),
    row.open && h(".prose", row.text),
  );
}

function call(row, set) {
  const { call: made, result, progress } = row;
  const diff = made && (row.diff ??= diffOf(made));
  const given = made?.arguments ?? {};
  const texts =
    typeof given === "string" ? [given] : [given.path, given.command, ...Object.values(given)];
  const gist = given.patch ? "" : texts.find((each) => typeof each === "string");
  const unanswered = row.run.log ? "no result" : "pending";
  const state = result ? result.is_error && "failed" : unanswered;
  const output = result?.content ?? progress;
  const open = row.open ?? Boolean(diff || result?.is_error || (!result && progress));
  return h(
    ".call",
    fold(
      open,
      () => set({ open: !open }),
      h("b", made?.name ?? "Result of an earlier call"),
      h("span.clip", gist?.slice(0, GIST_CHARS)),
      diff && diffCounts(diff),
      !open && output && h("small.clip", output.slice(0, GIST_CHARS)),
      state && badge(state),
    ),
    open && [
      diff ? diffBlock(diff) : made && h("pre", { tabindex: 0 }, json(given)),
      output && h("pre.output", { tabindex: 0 }, output),
      result?.attachments.map(attachment),
    ],
  );
}

function note({ code, text }) {
  const tone = Object.keys(NOTE_TONES).find((each) => NOTE_TONES[each].includes(code)) ?? "quiet";
  return h(
    ".note",
    { "data-tone": tone },
    h("b", words(code)),
    h("span", code.startsWith("approv") ? shortIds(text) : text),
  );
}

function end({ run: { log } }) {
  const state = runState(log);
  const figures = [
    count(log.turns, "turn"),
    span(log.started_at, log.ended_at),
    money(log.cost_cents),
  ];
  return h(
    ".end",
    { "data-tone": toneOf(state) },
    h(
      ".buttons",
      badge(state),
      h("a", { href: href("runs", log.id) }, figures.join(" · ")),
      closedRunActions(log),
    ),
    !log.delivered && log.summary && h("p", log.summary),
    log.output !== null && h("pre", { tabindex: 0 }, json(log.output)),
  );
}

export const ROWS = { message, run, thinking, call, note, end, text: (row) => prose(row.text) };
