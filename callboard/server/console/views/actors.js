// The live supervision tree. Of many actors it shows those that most need a look.
import { call, may } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, number, shortIds, sum } from "../core/format.js";
import { card, empty, live, page, stat, table } from "../parts/page.js";
import { badge } from "../parts/status.js";

const MOST_SIBLINGS = 25;
const MOST_ROWS = 400;

/** Gives each actor its path, its label, and totals that include those below it. */
function total(actor, names, parentPath = "") {
  actor.path = `${parentPath}/${actor.name}`;
  actor.label = shortIds(names.get(actor.name) ?? actor.name);
  for (const child of actor.children) total(child, names, actor.path);
  const below = (field) => sum(actor.children, (child) => child.all[field]);
  actor.all = {
    actors: 1 + below("actors"),
    mailbox: actor.mailbox + below("mailbox"),
    restarts: actor.restarts + below("restarts"),
    tasks: actor.tasks + below("tasks"),
  };
  return actor;
}

async function load() {
  const [root, infos] = await Promise.all([
    call("runtime/tree"),
    call("workspace/conversations", { limit: 200 }),
  ]);
  return total(root, new Map(infos.map((info) => [info.id, info.name])));
}

const byTrouble = ({ all: a }, { all: b }) =>
  b.restarts - a.restarts || b.mailbox - a.mailbox || b.tasks - a.tasks;

/** The actors that match, with those above and below them. */
function matching(actor, wanted) {
  if (`${actor.label} ${actor.name} ${actor.kind}`.toLowerCase().includes(wanted)) return actor;
  const children = actor.children.map((child) => matching(child, wanted)).filter(Boolean);
  return children.length > 0 && { ...actor, children };
}

function actorRow(actor, depth, open, toggle) {
  // A folded actor stands for all that are below it.
  const { mailbox, tasks, restarts } = open ? actor : actor.all;
  const figure = (value, tone) =>
    h("td.number.figure", { "data-tone": value ? tone : "quiet" }, number(value));
  const name = actor.children.length
    ? h(
        "button.fold",
        { "aria-expanded": String(open), onclick: toggle },
        actor.label,
        h("small", number(actor.all.actors - 1)),
      )
    : h("span.leaf", actor.label);
  return h(
    "tr",
    { key: actor.path },
    h("td", { title: actor.path }, h(".branch", { style: { "--depth": depth } }, name)),
    h("td.fills.muted", actor.kind),
    h("td", badge(actor.state)),
    figure(mailbox, "warn"),
    figure(tasks, "live"),
    figure(restarts, "bad"),
  );
}

export function actors(_place, signal) {
  if (!may("owner"))
    return page(
      "Supervision",
      [],
      empty("Only the owner sees the tree", "It spans every workspace."),
    );
  const folded = new Set(["/root/reactions"]);

  function addRows(rows, actor, depth) {
    const open = !folded.has(actor.path);
    const toggle = () => {
      if (!folded.delete(actor.path)) folded.add(actor.path);
      body.redraw();
    };
    rows.push(actorRow(actor, depth, open, toggle));
    if (!open) return rows;
    const { children } = actor;
    const ranked = children.length > MOST_SIBLINGS ? children.toSorted(byTrouble) : children;
    let shown = 0;
    while (shown < Math.min(ranked.length, MOST_SIBLINGS) && rows.length < MOST_ROWS)
      addRows(rows, ranked[shown++], depth + 1);
    if (shown < ranked.length) {
      const hidden = count(
        sum(ranked.slice(shown), (each) => each.all.actors),
        "more actor",
      );
      const text = h(
        ".branch",
        { style: { "--depth": depth + 2 } },
        `and ${hidden}; filter to find one`,
      );
      rows.push(h("tr", h("td.muted", { colspan: 6 }, text)));
    }
    return rows;
  }

  function draw(root) {
    const { actors: size, mailbox, tasks, restarts } = root.all;
    const found = matching(root, filter.value.trim().toLowerCase());
    const headings = ["Actor", "Kind", "State", "#Mailbox", "#Tasks", "#Restarts"];
    return [
      h(
        ".stats",
        stat("Actors", number(size)),
        stat("Messages in mailboxes", number(mailbox)),
        stat("Tasks", number(tasks)),
        stat("Restarts", number(restarts), { tone: restarts > 0 && "bad" }),
      ),
      card(null, found ? table(headings, addRows([], found, 0)) : empty("No actor matches")),
    ];
  }

  const filter = h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter actors",
    oninput: () => body.redraw(),
  });
  const body = live(signal, load, draw);
  return page("Supervision", filter, body);
}
