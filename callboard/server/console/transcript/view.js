// A transcript that follows a stream from its beginning.
import { h, render } from "../core/dom.js";
import { follow } from "../core/live.js";
import { empty, problem } from "../parts/page.js";
import { Transcript } from "./model.js";
import { ROWS } from "./rows.js";
import { RowWindow } from "./window.js";

const isNews = (event) => ["message", "debug", "done"].includes(event.type);

/** `news` is called when something has happened that may have changed a run's state. */
export function transcript(signal, operation, given, news) {
  const model = new Transcript();
  const notice = h(".notice", empty("Nothing has been said yet"));
  const lost = h(".reconnecting", { hidden: true }, "Reconnecting…");
  const rows = new RowWindow(() => model.rows(), draw, signal);

  function draw(row) {
    return ROWS[row.kind](row, (fields) => {
      Object.assign(row, fields, { stale: true });
      rows.hold();
    });
  }

  function take(events) {
    for (const event of events) model.add(event);
    if (events.length) render(notice);
    if (events.some(isNews)) news();
    rows.changed();
  }

  follow(signal, operation, given, take, (connected) => (lost.hidden = connected)).catch(
    (error) => {
      lost.hidden = true;
      render(notice, problem(error));
    },
  );
  rows.element.append(notice, lost);
  return rows;
}
