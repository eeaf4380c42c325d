// Line drawings on a grid of 16 by 16.
import { svg } from "../core/dom.js";

const PATHS = {
  overview: "M2.5 2.5h4.5v4.5h-4.5zM9 2.5h4.5v4.5H9zM2.5 9H7v4.5H2.5zM9 9h4.5v4.5H9z",
  conversations: "M2.5 3h11v8H7l-3 2.5V11H2.5z",
  approvals: "M8 1.8l5 1.8v4.2c0 3-2 5.2-5 6.4-3-1.2-5-3.4-5-6.4V3.6zM5.8 8l1.6 1.6 2.9-3.1",
  runs: "M4.5 2.8l8.5 5.2-8.5 5.2z",
  tickets: "M2 4h12v2.5a1.5 1.5 0 000 3V12H2V9.5a1.5 1.5 0 000-3zM9.5 4v8",
  pipelines: "M1.5 6h4v4h-4zM10.5 2h4v4h-4zM10.5 10h4v4h-4zM5.5 8H8M10.5 4H8v8h2.5",
  spend: "M2.5 2.5v11h11M5 10.5l2.5-3 2 1.5 3.5-4.5",
  actors: "M6 2h4v3.5H6zM1.5 10.5h4V14h-4zM10.5 10.5h4V14h-4zM8 5.5V8M3.5 10.5V8h9v2.5",
  theme: "M13.5 9.5A5.8 5.8 0 016.5 2.5a5.8 5.8 0 107 7z",
  keys: "M1.5 4h13v8h-13zM4 6.5h.1M6.7 6.5h.1M9.3 6.5h.1M12 6.5h.1M5 9.5h6",
  leave: "M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3",
};

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
