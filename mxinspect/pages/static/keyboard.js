// Using the graph from the keyboard. The arrows work as in a tree of folders.

import { fitScene, panBy, zoomBy } from "./camera.js";
import { byId } from "./dom.js";
import { shownBoxes } from "./graph.js";
import { select, state, toggle } from "./state.js";
import { root } from "./tree.js";

export const ZOOM_STEP = 1.25;
const PAN_STEP = 80;

const KEYS = {
  "/": () => byId("query").select(),
  Escape: () => select(null),
  "+": () => zoomBy(ZOOM_STEP),
  "=": () => zoomBy(ZOOM_STEP),
  "-": () => zoomBy(1 / ZOOM_STEP),
  0: fitScene,
};

// The panel has its own use for these, as a button has for Enter.
const GRAPH_KEYS = {
  ArrowDown: () => stepSelection(1),
  ArrowUp: () => stepSelection(-1),
  ArrowRight: (item) => item?.children && (state.open.has(item) ? stepSelection(1) : toggle(item)),
  ArrowLeft: (item) => {
    if (state.open.has(item)) toggle(item);
    else if (item && item.parent !== root) select(item.parent);
  },
  Enter: (item) => item?.children && toggle(item),
  "Shift+ArrowDown": () => panBy(0, -PAN_STEP),
  "Shift+ArrowUp": () => panBy(0, PAN_STEP),
  "Shift+ArrowRight": () => panBy(-PAN_STEP, 0),
  "Shift+ArrowLeft": () => panBy(PAN_STEP, 0),
};

export function startKeyboard() {
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input, select")) return;
    const isInGraph = !target.closest(key === "Enter" ? "aside, button" : "aside");
    const action = KEYS[key] ?? (isInGraph && GRAPH_KEYS[event.shiftKey ? `Shift+${key}` : key]);
    if (!action) return;
    event.preventDefault();
    action(state.item);
  });
}

function stepSelection(step) {
  const order = [...shownBoxes.keys()];
  const next = state.item ? order[order.indexOf(state.item) + step] : order[0];
  if (next) select(next);
}
