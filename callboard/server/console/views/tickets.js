// Tickets on a board, and one ticket.
import { call, newKey } from "../core/api.js";
import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { href } from "../core/route.js";
import { action } from "../parts/actions.js";
import { choice, dialog, field } from "../parts/dialog.js";
import {
  card,
  chatLink,
  empty,
  facts,
  idLink,
  live,
  page,
  pageOf,
  pager,
  when,
} from "../parts/page.js";
import { avatar, badge, workState } from "../parts/status.js";
import { prose } from "../transcript/prose.js";

const COLUMNS = {
  Open: ["open"],
  "In progress": ["inProgress", "waiting"],
  Completed: ["completed"],
  "Failed or cancelled": ["failed", "cancelled"],
};
const UNFINISHED = [...COLUMNS.Open, ...COLUMNS["In progress"]];
const MOST_CHILDREN = 24;

async function create() {
  const key = newKey();
  const fields = [
    field("Title", h("input", { name: "title", required: true, autocomplete: "off" })),
    field("Description", h("textarea", { name: "description", rows: 4 })),
    field("Assignee", choice("assignee", ["", ...(await call("workspace/agents"))])),
  ];
  dialog("New ticket", fields, "Create", (given) =>
    call("workspace/create_ticket", { ...given, assignee: given.assignee || null, key }),
  );
}

function ticketCard(ticket) {
  const { id, title, assignee, children, updated_at } = ticket;
  return h(
    "a.ticket",
    { key: id, href: href("tickets", id) },
    h("strong", title),
    h(
      ".buttons",
      assignee && avatar(assignee),
      h("small", assignee ?? "unassigned"),
      badge(workState(ticket)),
    ),
    h(
      "small",
      when(updated_at),
      children.length > 0 && ` · ${count(children.length, "subticket")}`,
    ),
  );
}

function board(all) {
  if (!all.length)
    return empty("No tickets yet", "A ticket wakes the agent that it is assigned to.");
  const column = ([title, statuses]) => {
    const own = all.filter((ticket) => statuses.includes(ticket.status));
    return h("section.column", h("h2", title, h("small", own.length)), own.map(ticketCard));
  };
  return h(".board", Object.entries(COLUMNS).map(column));
}

async function loadOne(id) {
  const get = (ticket_id) => call("workspace/ticket", { ticket_id });
  const ticket = await get(id);
  const unchecked = (error) => (error.kind === "NotFound" ? null : Promise.reject(error));
  const check =
    ticket.run_id && (await call("workspace/check", { run_id: ticket.run_id }).catch(unchecked));
  return [ticket, check, await Promise.all(ticket.children.slice(0, MOST_CHILDREN).map(get))];
}

function controls({ id: ticket_id, status }) {
  async function assign() {
    const assignee = field("Assignee", choice("assignee", await call("workspace/agents")));
    dialog("Assign the ticket", assignee, "Assign", (given) =>
      call("workspace/assign_ticket", { ticket_id, ...given }),
    );
  }
  const warning = h("p", "The unfinished tickets below it are cancelled too, and their runs stop.");
  const cancel = () =>
    dialog("Cancel the ticket?", warning, "Cancel the ticket", () =>
      call("workspace/cancel_ticket", { ticket_id }),
    );
  const unfinished = UNFINISHED.includes(status);
  return [
    action("Assign", "operator", assign),
    unfinished && action("Cancel ticket", "operator", cancel, { look: "danger" }),
  ];
}

function drawOne([ticket, check, children]) {
  const finding = ({ severity, summary, path }) =>
    h("li", h("b", severity), ` ${summary} `, path && h("code", path));
  const about = facts({
    Status: badge(workState(ticket)),
    Assignee: ticket.assignee ?? "nobody",
    "Created by": ticket.created_by,
    Conversation: (ticket.assignee || ticket.run_id) && chatLink(ticket.conversation),
    "Latest run": idLink("runs", ticket.run_id),
    Parent: idLink("tickets", ticket.parent_id),
    Pipeline: idLink("pipelines", ticket.pipeline_run_id),
    Updated: when(ticket.updated_at),
  });
  return page(
    ticket.title,
    controls(ticket),
    card(null, ticket.description && prose(ticket.description), about),
    ticket.summary && card("Summary", prose(ticket.summary)),
    check &&
      card(
        `Checked by ${check.checker}`,
        h("p", badge(check.status), " ", check.summary),
        h("ul", check.findings.map(finding)),
      ),
    children.length > 0 &&
      card(
        `Subtickets (${children.length} of ${ticket.children.length})`,
        h(".agents", children.map(ticketCard)),
      ),
  );
}

export function tickets(place, signal) {
  if (place.id) return live(signal, () => loadOne(place.id), drawOne);
  // The first page has the unfinished tickets too, however many have been made since.
  const queries = [
    pageOf(place),
    ...(place.query.before ? [] : UNFINISHED).map((status) => ({ status })),
  ];
  const load = () => Promise.all(queries.map((query) => call("workspace/tickets", query)));
  const distinct = (lists) => [...new Map(lists.flat().map((each) => [each.id, each])).values()];
  const button = action("New ticket", "member", create, { look: "primary" });
  return page(
    "Tickets",
    button,
    live(signal, load, (lists) => [board(distinct(lists)), pager(place, lists[0])]),
  );
}
