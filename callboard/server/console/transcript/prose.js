// A reply, with its code and its bold words set apart. There are no links and no images.
import { h } from "../core/dom.js";

// Past this, a text is one node, so that no reply can fill the page with elements.
const MOST_STYLED_CHARS = 20_000;

function inline(text) {
  return text.split(/(`[^`\n]+`|\*\*[^*\n]+\*\*)/).map((piece, index) => {
    if (index % 2 === 0) return piece;
    return piece[0] === "`" ? h("code", piece.slice(1, -1)) : h("strong", piece.slice(2, -2));
  });
}

export function prose(text) {
  if (text.length > MOST_STYLED_CHARS) return h(".prose", text);
  const pieces = text.trim().split(/\n*^```[\w+#-]*$\n?/m);
  return h(
    ".prose",
    pieces.map((piece, index) => (index % 2 ? h("pre", piece) : inline(piece))),
  );
}
