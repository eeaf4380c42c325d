// Who is signed in, and calls to the server. URLs are relative, since it may be mounted anywhere.
const ROLES = ["viewer", "member", "operator", "owner"];
const TOKEN = `callboard.token:${location.pathname}`;
const WORKSPACE = `callboard.workspace:${location.pathname}`;
const PASSING = ["Unreachable", "RuntimeClosed", "Overloaded"];

export const session = {
  grant: null,
  onEnd: null,
  get token() {
    return sessionStorage.getItem(TOKEN);
  },
  set token(token) {
    sessionStorage.setItem(TOKEN, token);
  },
  get workspace() {
    return (may("owner") && sessionStorage.getItem(WORKSPACE)) || this.grant.workspace;
  },
  set workspace(name) {
    sessionStorage.setItem(WORKSPACE, name);
  },
  end(reason) {
    sessionStorage.removeItem(TOKEN);
    sessionStorage.removeItem(WORKSPACE);
    this.onEnd(reason);
  },
};

export const may = (role) => ROLES.indexOf(session.grant.role) >= ROLES.indexOf(role);

export class Failure extends Error {
  constructor({ error, message }) {
    super(message);
    this.kind = error;
    this.passing = PASSING.includes(error);
  }
}

export const unreachable = () =>
  new Failure({ error: "Unreachable", message: "The server does not answer." });

export async function request(path, options) {
  const headers = { ...options.headers, Authorization: `Bearer ${session.token}` };
  const response = await fetch(`v1/${path}`, { ...options, headers }).catch(() => null);
  if (response?.ok) return response;
  const problem = await response?.json().catch(() => null);
  if (!problem?.error) throw unreachable();
  if (response.status === 401 && path !== "sign-in" && session.token) session.end(problem.message);
  throw new Failure(problem);
}

export async function call(operation, given = {}) {
  const scoped = /^(workspace|chat|run)\//.test(operation);
  const body = JSON.stringify(scoped ? { workspace: session.workspace, ...given } : given);
  const headers = { "Content-Type": "application/json" };
  const response = await request(operation, { method: "POST", headers, body });
  return response.json().catch(() => Promise.reject(unreachable()));
}

// `crypto.randomUUID` is missing from a page that is served over plain HTTP.
export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
