// The list of conversations, beside the one that is open.
import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { shortIds } from "../core/format.js";
import { go, href } from "../core/route.js";
import { action } from "../parts/actions.js";
import { choice, dialog, field } from "../parts/dialog.js";
import { empty, live, pageOf, pager, when } from "../parts/page.js";
import { badge, runState } from "../parts/status.js";
import { conversation, MODES } from "./conversation.js";

// The list is built anew for each conversation that is opened, and comes back as it was left.
const left = { filter: "", scrollTop: 0 };

export function newConversation(label = "New conversation") {
  async function create({ name, agent, mode }) {
    // With no mode given, a conversation that exists already keeps its own.
    const chat = await call("workspace/conversation", {
      name,
      agent,
      mode: mode === "chat" ? null : mode,
    });
    go("conversations", chat.name);
  }
  async function ask() {
    const fields = [
      field("Name", h("input", { name: "name", required: true, autocomplete: "off" })),
      field("Agent", choice("agent", await call("workspace/agents"))),
      field("Mode", choice("mode", MODES)),
    ];
    dialog("New conversation", fields, "Start", create);
  }
  return action(label, "member", ask, { look: "primary" });
}

function entry(info, log, place) {
  const state = info.takeover ? "taken over" : log && runState(log);
  return h(
    "a.entry",
    {
      key: info.id,
      href: href("conversations", info.name, place.query),
      "aria-current": info.name === place.id && "true",
    },
    h(
      "div",
      h("strong.clip", { title: info.name }, info.title),
      h("small", when(log?.started_at ?? info.created_at)),
    ),
    h("div", h("small.clip", info.agent), state && badge(state)),
  );
}

export function conversations(place, signal) {
  const load = () =>
    Promise.all([
      call("workspace/conversations", pageOf(place)),
      call("workspace/runs", { limit: 200 }),
      call("workspace/tickets"),
    ]);
  let restored = false;

  function draw([infos, logs, tickets]) {
    if (!restored) requestAnimationFrame(() => (list.scrollTop = left.scrollTop));
    restored = true;
    const topLevel = logs.filter((log) => !log.spawned_by_run_id).reverse();
    const latest = new Map(topLevel.map((log) => [log.conversation, log]));
    const wanted = left.filter.trim().toLowerCase();
    const titles = new Map(tickets.map((ticket) => [ticket.conversation, ticket.title]));
    const found = infos
      .map((info) => ({ ...info, title: titles.get(info.name) ?? shortIds(info.name) }))
      .filter((info) => `${info.title} ${info.name} ${info.agent}`.toLowerCase().includes(wanted));
    const waits = (info) =>
      Number(!!info.takeover || latest.get(info.name)?.liveness === "blocked");
    found.sort((a, b) => waits(b) - waits(a));
    return [
      found.map((info) => entry(info, latest.get(info.name), place)),
      !found.length &&
        (wanted
          ? empty("None on this page", "Enter opens one by its exact name.")
          : empty("No conversations yet")),
      pager(place, infos),
    ];
  }

  const list = live(
    signal,
    load,
    draw,
    h(".entries", { onscroll: () => (left.scrollTop = list.scrollTop) }),
  );
  const filter = h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter conversations",
    value: left.filter,
    oninput() {
      left.filter = filter.value;
      list.redraw();
    },
    onkeydown: (event) => event.key === "Enter" && go("conversations", filter.value.trim()),
  });
  return h(
    ".split",
    { "data-open": !!place.id },
    h(
      "nav.chats",
      { "aria-label": "Conversations" },
      h("header", filter, newConversation("New")),
      list,
    ),
    place.id
      ? conversation(place.id, signal)
      : empty("Choose a conversation", "Or start one with New."),
  );
}
