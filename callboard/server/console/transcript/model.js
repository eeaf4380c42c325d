// Turns events into the rows of a transcript. It knows nothing of the page.
//
// A run keeps its rows together, and a subagent's are nested where it was started. So a transcript
// reads the same live as replayed, although the events of different runs then come in another order.
const MATCHED_CHARS = 100;

const sameStart = (one, other) => one.slice(0, MATCHED_CHARS) === other.slice(0, MATCHED_CHARS);

export class Transcript {
  #blocks = []; // Messages and runs, in the order in which they began.
  #runs = new Map();
  #unclaimed = []; // Steering that was heard, whose message has yet to come.

  add(event) {
    if (event.type === "message") return this.#message(event);
    const run = this.#run(event.run_id);
    if (event.discard_from != null) {
      while (run.undo.at(-1)?.seq >= event.discard_from) run.undo.pop().revert();
    } else if (event.type === "done") {
      run.log = event.log;
      run.undo = [];
      run.rows.push({ kind: "end", run });
      for (const row of [run, ...run.calls.values()]) row.stale = true;
    } else {
      const revert = this.#apply(run, event);
      if (revert) run.undo.push({ seq: event.seq, revert });
    }
  }

  /** Every row that is not folded away, each with its `depth`. */
  rows() {
    const rows = [];
    const visit = (row, depth) => {
      row.depth = depth;
      rows.push(row);
      if (row.kind !== "run" || row.folded) return;
      for (const inner of row.rows) visit(inner, depth + (inner.kind === "run" ? 1 : 0));
    };
    for (const block of this.#blocks) if (!block.nested) visit(block, 0);
    return rows;
  }

  #run(id) {
    if (!this.#runs.has(id)) {
      const place = this.#blocks.length;
      const run = { kind: "run", id, place, rows: [], calls: new Map(), undo: [] };
      this.#runs.set(id, run);
      this.#blocks.push(run);
    }
    return this.#runs.get(id);
  }

  #message(message) {
    // A reply has been shown already, as it was written.
    if (message.agent && this.#runs.get(message.run_id)?.rows.some((row) => row.kind === "text"))
      return;
    const claimed = this.#unclaimed.findIndex((row) => sameStart(row.message.text, message.text));
    if (claimed < 0) this.#blocks.push({ kind: "message", message });
    else change(this.#unclaimed.splice(claimed, 1)[0], { message });
  }

  /** Returns what takes the event back, should it be discarded. */
  #apply(run, event) {
    switch (event.type) {
      case "text":
      case "thinking": {
        const last = run.rows.at(-1);
        if (last?.kind === event.type) return change(last, { text: last.text + event.text });
        return append(run, { kind: event.type, text: event.text });
      }
      case "toolCall":
        run.calls.set(event.id, { kind: "call", run, call: event, progress: "" });
        return append(run, run.calls.get(event.id));
      case "toolResult": {
        const row = run.calls.get(event.id);
        if (event.partial) return row && change(row, { progress: row.progress + event.content });
        // A recovery gives the result of a call that the run before it made.
        return row
          ? change(row, { result: event })
          : append(run, { kind: "call", run, result: event });
      }
      case "debug":
        return this.#debug(run, event);
      case "error":
      case "sandboxViolation":
        return append(run, { kind: "note", code: event.type, text: event.message });
    }
  }

  #debug(run, { code, message }) {
    if (code === "start") return change(run, { start: message });
    if (code === "steering") return this.#steering(run, message);
    if (code !== "subagent") return append(run, { kind: "note", code, text: message });
    const child = this.#run(message);
    if (!child.nested) return both(change(child, { nested: true }), append(run, child));
  }

  /** Moves a message to the place where the run heard it. */
  #steering(run, text) {
    const matches = (block) =>
      block.message && !block.nested && sameStart(block.message.text, text);
    // Before its first turn, a run also hears what an earlier run left unheard.
    const fresh = !run.rows.some((row) => row.kind === "text" || row.kind === "call");
    const waiting =
      this.#blocks.slice(run.place).find(matches) ??
      (fresh ? this.#blocks.findLast(matches) : null);
    const row = { kind: "message", message: waiting?.message ?? { text }, steers: true };
    if (waiting) return both(change(waiting, { nested: true }), append(run, row));
    this.#unclaimed.push(row);
    return both(append(run, row), () => {
      if (row.message.seq) this.#blocks.push({ kind: "message", message: row.message });
      this.#unclaimed = this.#unclaimed.filter((each) => each !== row);
    });
  }
}

const both = (first, second) => () => [first(), second()];

function append(run, row) {
  run.rows.push(row);
  return () => run.rows.pop();
}

function change(row, fields) {
  const before = Object.fromEntries(Object.keys(fields).map((name) => [name, row[name]]));
  Object.assign(row, fields, { stale: true });
  return () => Object.assign(row, before, { stale: true });
}
