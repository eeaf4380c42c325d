// The pieces that views are made of.
import { h, render } from "../core/dom.js";
import { ago, moment, shortIds } from "../core/format.js";
import { poll } from "../core/live.js";
import { href } from "../core/route.js";

export const PAGE_SIZE = 100;

export const empty = (title, hint) => h(".empty", h("strong", title), hint && h("p", hint));
export const problem = (error) =>
  h(".empty", { role: "alert" }, h("strong", "This cannot be shown"), h("p", error.message));
export const card = (title, ...content) => h("section.card", title && h("h2", title), content);
export const when = (at) => h("time", { datetime: at, title: moment(at) }, ago(at));
export const chatLink = (name) => h("a", { href: href("conversations", name) }, shortIds(name));

export const idLink = (view, id) => id && h("a", { href: href(view, id) }, shortIds(id));

export const page = (title, tools, ...content) =>
  h(".page", h("header", h("h1", title), h(".buttons", tools)), content);

export function stat(label, value, { to, tone } = {}) {
  const attributes = { href: to, "data-tone": tone };
  return h(to ? "a.stat" : ".stat", attributes, h("span", label), h("strong", value));
}

/** Pairs of a name and a value. Those with no value are left out. */
export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    known.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** A heading that begins with `#` is that of a column of numbers. */
export function table(headings, rows) {
  const heading = (text) => h(text[0] === "#" ? "th.number" : "th", text.replace("#", ""));
  return h(".scrolls", h("table", h("thead", h("tr", headings.map(heading))), h("tbody", rows)));
}

export function select(label, values, current, choose, nameOf = (value) => value) {
  const option = (value) =>
    h("option", { key: `=${value}`, value, selected: value === current }, nameOf(value));
  const onchange = (event) => choose(event.target.value);
  return h("select", { "aria-label": label, title: label, onchange }, values.map(option));
}

export const pageOf = ({ query }) => ({ limit: PAGE_SIZE, before: query.before });

export function pager({ view, id, query }, items) {
  const link = (label, before) => h("a", { href: href(view, id, { ...query, before }) }, label);
  const links = [
    query.before && link("Newest"),
    items.length === PAGE_SIZE && link("Older", items.at(-1).id),
  ];
  return links.some(Boolean) && h(".pager", links);
}

/** An element that shows `draw(await load())`, and keeps it fresh. `redraw` asks for nothing. */
export function live(signal, load, draw, element = h(".stack")) {
  let latest;
  element.redraw = () => latest && render(element, draw(latest));
  element.append(h(".empty.loading", "Loading…"));
  const show = (loaded) => render(element, draw((latest = loaded)));
  const fail = (error) => (latest && error.passing) || render(element, problem(error));
  poll(signal, load, show, fail);
  return element;
}
