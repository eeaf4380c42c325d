// What surrounds every view: navigation, the workspace, and the state of the connection.
import { call, may, session } from "./core/api.js";
import { h, render } from "./core/dom.js";
import { listenToKeys, showKeys } from "./core/keys.js";
import { poll, refresh } from "./core/live.js";
import { here, href } from "./core/route.js";
import { switchTheme } from "./core/theme.js";
import { icon } from "./parts/icons.js";
import { empty, select } from "./parts/page.js";
import { actors } from "./views/actors.js";
import { approvals, loadQuestions } from "./views/approvals.js";
import { conversations } from "./views/conversations.js";
import { overview } from "./views/overview.js";
import { pipelines } from "./views/pipelines.js";
import { runs } from "./views/runs.js";
import { spend } from "./views/spend.js";
import { tickets } from "./views/tickets.js";

// A view is a function from the place, and a signal that it has been left, to its element.
const VIEWS = {
  overview: { title: "Overview", key: "o", open: overview },
  conversations: { title: "Conversations", key: "c", open: conversations },
  approvals: { title: "Approvals", key: "a", open: approvals },
  runs: { title: "Runs", key: "r", open: runs },
  tickets: { title: "Tickets", key: "t", open: tickets },
  pipelines: { title: "Pipelines", key: "p", open: pipelines },
  spend: { title: "Spend", key: "s", open: spend },
  actors: { title: "Supervision", key: "v", open: actors },
};

async function load() {
  const [questions, latest, workspaces] = await Promise.all([
    loadQuestions(),
    call("workspace/runs", { limit: 10 }),
    may("owner") ? call("runtime/workspaces") : [],
  ]);
  const models = latest.map((log) => log.model).filter(Boolean);
  const scripted = models.length > 0 && models.every((model) => model === "scripted");
  return { waiting: questions.approvals.length + questions.proposals.length, scripted, workspaces };
}

export function shell(app, signal) {
  const side = h("aside.side");
  const banner = h("div", { role: "status" });
  const main = h("main", { tabindex: -1 });
  let state = { waiting: 0, workspaces: [] };
  let stay = new AbortController();

  function switchTo(workspace) {
    session.workspace = workspace;
    history.replaceState(null, "", href(here().view));
    open();
    refresh();
  }

  function draw() {
    const current = here().view;
    const { user, role } = session.grant;
    const link = ([name, { title }]) =>
      h(
        "a",
        { href: href(name), title, "aria-current": name === current && "page" },
        icon(name),
        h("span.label", title),
        name === "approvals" && state.waiting > 0 && h("span.count", state.waiting),
      );
    const tool = (name, title, onclick) => h("button.tool", { title, onclick }, icon(name));
    const workspaces = [...new Set([...state.workspaces, session.workspace])].sort();
    render(
      side,
      h(".brand", h("img", { src: "icon.svg", alt: "" }), h("span", "Callboard")),
      select("Workspace", workspaces, session.workspace, switchTo),
      h("nav", { "aria-label": "Views" }, Object.entries(VIEWS).map(link)),
      h(
        "footer",
        h("span.who.clip", user ? `${user} · ${role}` : role),
        tool("theme", "Switch between light and dark", switchTheme),
        tool("keys", "Keyboard shortcuts", () => showKeys(VIEWS)),
        tool("leave", "Sign out", () => session.end()),
      ),
    );
    render(
      banner,
      state.lost &&
        h(".banner.lost", `${state.lost} Reconnecting; what you see may be out of date.`),
      state.scripted &&
        h(".banner", "Scripted models: the latest runs' words and costs are made up."),
    );
    const waiting = state.waiting ? `(${state.waiting}) ` : "";
    document.title = `${waiting}${VIEWS[current]?.title ?? "Not found"} · Callboard`;
  }

  function open() {
    stay.abort();
    stay = new AbortController();
    const place = here();
    main.replaceChildren(
      Object.hasOwn(VIEWS, place.view)
        ? VIEWS[place.view].open(place, AbortSignal.any([signal, stay.signal]))
        : empty("There is no such page", "Choose a view from the navigation."),
    );
    if (document.activeElement === document.body) main.focus();
    draw();
  }

  function change(changes) {
    state = { ...state, lost: null, ...changes };
    draw();
  }

  const skip = h("button.skip", { onclick: () => main.focus() }, "Skip to the content");
  app.replaceChildren(h(".shell", skip, side, h(".stage", banner, main)));
  addEventListener("hashchange", open, { signal });
  listenToKeys(VIEWS, signal);
  poll(signal, load, change, (error) => change({ lost: error.message }));
  open();
}
