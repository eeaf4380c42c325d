// A running total of money over time, under its budget.
import { h, svg } from "../core/dom.js";
import { moment, money } from "../core/format.js";

const [WIDTH, HEIGHT] = [1000, 100];
const DAY_MS = 86_400_000;

/** Round amounts from zero to at least `most`. */
function ticks(most) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = [1, 2, 5, 10].map((each) => each * power).find((each) => each * 5 >= most);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => index * step);
}

/** `points` are `{ at, cents }`, oldest first, and at least two. A `capCents` of 0 is none. */
export function chart(points, capCents) {
  const [first, last] = [points[0], points.at(-1)];
  const levels = ticks(Math.max(last.cents, capCents, 1) * 1.05);
  const across = (at) => (at - first.at) / (last.at - first.at || 1);
  const up = (cents) => cents / levels.at(-1);
  const y = (cents) => (HEIGHT * (1 - up(cents))).toFixed(2);
  const steps = points.map(({ at, cents }) => `H${(WIDTH * across(at)).toFixed(1)}V${y(cents)}`);
  const line = `M0 ${y(first.cents)}${steps.join("")}`;
  const rule = (kind, cents, label) =>
    h(`.rule.${kind}`, { style: { bottom: `${up(cents) * 100}%` } }, h("span", label));
  const style = last.at - first.at > DAY_MS ? { dateStyle: "medium" } : { timeStyle: "medium" };
  const time = (share) =>
    h("span", new Date(first.at + share * (last.at - first.at)).toLocaleString([], style));
  const label = `Spend went from ${money(first.cents)} at ${moment(first.at)} to ${money(last.cents)}`;
  return h(
    ".chart",
    { role: "img", "aria-label": label },
    h(
      ".plot",
      levels.map((cents) => rule("level", cents, money(cents))),
      svg(
        "svg",
        { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" },
        svg("path.area", { d: `${line}V${HEIGHT}H0z` }),
        svg("path.line", { d: line }),
      ),
      capCents > 0 && rule("cap", capCents, `budget ${money(capCents)}`),
    ),
    h(".times", [0, 0.5, 1].map(time)),
  );
}
