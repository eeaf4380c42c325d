// A long list of which only the rows near the viewport are in the page.
import { arrange, h, render } from "../core/dom.js";
import { sum } from "../core/format.js";

const GUESSED_PX = 40;
const MARGIN_PX = 600;
const NEAR_END_PX = 24;

const heightOf = (row) => row.height ?? GUESSED_PX;

/** `source()` gives all the rows. A row that is `stale` is drawn again. It follows the end. */
export class RowWindow {
  #list = h(".rows");
  #scroller = h(
    ".transcript",
    { tabindex: 0, role: "region", "aria-label": "Transcript" },
    this.#list,
  );
  #jump = h("button.jump", { hidden: true, onclick: () => this.toEnd() }, "Jump to the latest ↓");
  element = h(".window", this.#scroller, this.#jump);
  #source;
  #draw;
  #rows = null;
  #nodes = new Map();
  #following = true;
  #top = 0;
  #frame = 0;

  constructor(source, draw, signal) {
    this.#source = source;
    this.#draw = draw;
    this.#scroller.onscroll = () => this.#schedule();
    const sizes = new ResizeObserver(() => this.#schedule());
    sizes.observe(this.#scroller);
    signal.addEventListener("abort", () => sizes.disconnect());
  }

  changed() {
    this.#rows = null;
    this.#schedule();
  }

  /** Stops following, so that what a person has just unfolded stays where it is. */
  hold() {
    this.#following = false;
    this.changed();
  }

  toEnd() {
    this.#following = true;
    this.#top = this.#scroller.scrollTop;
    this.#schedule();
  }

  #schedule() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#layOut();
    });
  }

  #atEnd() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    return scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
  }

  #layOut() {
    const rows = (this.#rows ??= this.#source());
    const { scrollTop, clientHeight } = this.#scroller;
    if (scrollTop !== this.#top) this.#following = this.#atEnd();
    const top = this.#following ? sum(rows, heightOf) - clientHeight : scrollTop;

    const shown = [];
    let [offset, above, below] = [0, 0, 0];
    for (const row of rows) {
      const height = heightOf(row);
      if (offset + height < top - MARGIN_PX) above += height;
      else if (offset > top + clientHeight + MARGIN_PX) below += height;
      else shown.push({ row, height, passed: offset + height <= top });
      offset += height;
    }
    this.#list.style.paddingBlock = `${above}px ${below}px`;
    this.#nodes = new Map(shown.map(({ row }) => [row, this.#node(row)]));
    arrange(this.#list, [...this.#nodes.values()]);

    // A row above the viewport that is not as high as was thought must not move those in it.
    let drift = 0;
    for (const { row, height, passed } of shown) {
      row.height = this.#nodes.get(row).getBoundingClientRect().height || height;
      if (passed) drift += row.height - height;
      if (Math.abs(row.height - height) > 1) this.#schedule();
    }
    if (this.#following) this.#scroller.scrollTop = this.#scroller.scrollHeight;
    else if (Math.abs(drift) > 1) this.#scroller.scrollTop = scrollTop + drift;
    this.#top = this.#scroller.scrollTop;
    this.#following ||= this.#atEnd();
    this.#jump.hidden = this.#following;
  }

  #node(row) {
    const node = this.#nodes.get(row) ?? h(".row");
    node.dataset.depth = row.depth;
    if (row.stale || !node.firstChild) render(node, this.#draw(row));
    row.stale = false;
    return node;
  }
}
