// Shows the console to whoever has a valid token, and the sign-in page to anybody else.
import { call, session } from "./core/api.js";
import { applyTheme } from "./core/theme.js";
import { shell } from "./shell.js";
import { signIn } from "./views/sign-in.js";

const app = document.getElementById("app");
const linkCode = () => location.hash.match(/^#code=(.+)/)?.[1];
let visit = new AbortController();

function leave() {
  visit.abort();
  visit = new AbortController();
  document.querySelector("dialog")?.close();
}

function showSignIn(problem) {
  leave();
  document.title = "Sign in · Callboard";
  app.replaceChildren(signIn(problem, enter));
  app.querySelector("input").focus();
}

async function enter() {
  const code = linkCode();
  try {
    if (code) {
      history.replaceState(null, "", location.pathname);
      session.token = await call("sign-in", { code }).catch((error) => {
        if (!session.token) throw error;
        return session.token;
      });
    }
    if (!session.token) return showSignIn();
    session.grant = await call("tokens/whoami");
  } catch (error) {
    return showSignIn(error.message);
  }
  leave();
  shell(app, visit.signal);
}

session.onEnd = showSignIn;
addEventListener("hashchange", () => linkCode() && enter());
applyTheme();
enter();
