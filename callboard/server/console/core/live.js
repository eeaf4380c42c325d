// Keeping a view up to date: by asking again and again, or by following a stream.
import { Failure, request, session, unreachable } from "./api.js";

const RECONNECT_MS = 1000;
// However slow an answer is, a view keeps the server busy for at most a fifth of the time.
const REST_PER_WORK = 4;
const polls = new Set();

export const refresh = () => polls.forEach((wake) => wake());
document.addEventListener("visibilitychange", refresh);

/** Passes each answer of `load` to `show`, while the tab is visible. Returns a way to ask now. */
export function poll(signal, load, show, fail, everyMs = 2000) {
  let timer, asking, stale;
  async function ask() {
    clearTimeout(timer);
    if (signal.aborted || document.hidden) return;
    stale = asking;
    if (asking) return;
    asking = true;
    const began = performance.now();
    const [outcome] = await Promise.allSettled([load()]);
    asking = false;
    if (signal.aborted) return;
    const restMs = (performance.now() - began) * REST_PER_WORK;
    timer = setTimeout(ask, Math.max(stale ? 0 : everyMs, Math.min(restMs, 10_000)));
    if (outcome.status === "fulfilled") show(outcome.value);
    else fail(outcome.reason);
  }
  polls.add(ask);
  signal.addEventListener("abort", () => polls.delete(ask));
  ask();
  return ask;
}

/** Passes each batch to `take` once, in order, across lost connections. Rejects if it cannot. */
export async function follow(signal, operation, given, take, connected) {
  const query = new URLSearchParams({ workspace: session.workspace, ...given });
  const headers = {};
  while (!signal.aborted) {
    // A browser has six connections for all its tabs, so a hidden one gives its own up.
    const hidden = new AbortController();
    const wanted = AbortSignal.any([signal, hidden.signal]);
    document.addEventListener("visibilitychange", () => hidden.abort(), { signal: wanted });
    if (document.hidden) {
      await new Promise((resolve) => (wanted.onabort = resolve));
      continue;
    }
    try {
      const response = await request(`${operation}?${query}`, { headers, signal: wanted });
      connected(true);
      for await (const { id, event, data } of messages(response)) {
        if (event === "end") return;
        if (event === "failure") throw new Failure(JSON.parse(data));
        if (!data) continue;
        take(JSON.parse(data));
        headers["Last-Event-ID"] = id;
      }
    } catch (error) {
      if (!error.passing) throw error;
    }
    if (wanted.aborted) continue;
    hidden.abort();
    connected(false);
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
  }
}

async function* messages(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let line = "";
  let fields = {};
  while (true) {
    const { value, done } = await reader.read().catch(() => Promise.reject(unreachable()));
    if (done) return;
    const [rest, ...starts] = value.split("\n");
    line += rest;
    for (const start of starts) {
      const colon = line.indexOf(": ");
      if (colon > 0) fields[line.slice(0, colon)] = line.slice(colon + 2);
      if (!line) {
        yield fields;
        fields = {};
      }
      line = start;
    }
  }
}
