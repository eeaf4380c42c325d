// The change that a call to a file tool asks for.
import { h } from "../core/dom.js";

const MOST_COLOURED_LINES = 300;
const HEADING = /^(@@|\*\*\* |diff |index )/;

const linesOf = (text) => (text ? text.replace(/\r?\n$/, "").split(/\r?\n/) : []);
const marked = (kind, sign, lines) => lines.map((line) => ({ kind, text: sign + line }));

/** The lines that both texts begin or end with are context. */
function replacement(before, after) {
  const [old, fresh] = [linesOf(before), linesOf(after)];
  const most = Math.min(old.length, fresh.length);
  let [head, tail] = [0, 0];
  while (head < most && old[head] === fresh[head]) head++;
  while (head + tail < most && old.at(-1 - tail) === fresh.at(-1 - tail)) tail++;
  return [
    ...marked("same", " ", old.slice(0, head)),
    ...marked("removed", "-", old.slice(head, old.length - tail)),
    ...marked("added", "+", fresh.slice(head, fresh.length - tail)),
    ...marked("same", " ", old.slice(old.length - tail)),
  ];
}

function patchLines(patch) {
  const lines = linesOf(patch);
  const namesFiles = (index) =>
    lines[index]?.startsWith("--- ") && lines[index + 1]?.startsWith("+++ ");
  return lines.map((text, index) => {
    const heading = HEADING.test(text) || namesFiles(index) || namesFiles(index - 1);
    return {
      text,
      kind: heading ? "heading" : ({ "+": "added", "-": "removed" }[text[0]] ?? "same"),
    };
  });
}

/** Its lines, or nothing if the call is no edit. The second names are those of outside agents. */
export function diffOf({ name, arguments: given }) {
  const text = (...names) =>
    names.map((each) => given[each]).find((each) => typeof each === "string");
  const [old, fresh] = [text("old", "old_string"), text("new", "new_string")];
  const tool = name.toLowerCase();
  if (tool === "edit" && old !== undefined && fresh !== undefined) return replacement(old, fresh);
  if (tool === "write" && text("content")) return replacement("", given.content);
  if (tool === "apply_patch" && text("patch")) return patchLines(given.patch);
}

export function diffCounts(lines) {
  const count = (kind) => lines.filter((line) => line.kind === kind).length;
  return h("span.counts", h("ins", `+${count("added")}`), " ", h("del", `−${count("removed")}`));
}

export function diffBlock(lines) {
  const rest = lines.slice(MOST_COLOURED_LINES).map((line) => line.text);
  const coloured = lines
    .slice(0, MOST_COLOURED_LINES)
    .map(({ kind, text }) => h(`.${kind}`, text || " "));
  return h("pre.diff", { tabindex: 0 }, coloured, rest.length > 0 && h(".same", rest.join("\n")));
}
