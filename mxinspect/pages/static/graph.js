// Keeping the picture of the graph in step with the state.

import { drawArranged } from "./boxes.js";
import { fitScene, locate, measureRoom, panBy, reveal, scene, viewport } from "./camera.js";
import { colourBoxes } from "./colours.js";
import { arrange } from "./geometry.js";
import { chooseOverview } from "./overview.js";
import { listen, select, state } from "./state.js";
import { contains, root } from "./tree.js";

/** The arranged items that are in the picture, in the order of the model. */
export const shownBoxes = new Map();
let shownEdges = [];
let columnBreaks = [];
let isUntouched = true;

export function startGraph() {
  showOverview();
  // A page in a hidden tab or a notebook's cell may get its size only later.
  new ResizeObserver(() => isUntouched && showOverview()).observe(viewport);
  for (const change of ["fold", "select"]) {
    listen(change, () => {
      isUntouched = false;
    });
  }
  listen("fold", refold);
  listen("mark", markGraph);
  listen("select", ({ wasHidden }) => {
    markGraph();
    if (state.item) reveal(shownBoxes.get(state.item).element.parentElement, wasHidden);
  });
  viewport.addEventListener("click", (event) => event.target.closest(".box") || select(null));
}

function showOverview() {
  ({ open: state.open, breaks: columnBreaks } = chooseOverview(measureRoom()));
  refold();
}

/** Draw the graph again. A block that has changed stays in its place on the screen. */
function refold(block) {
  const before = block && locate(shownBoxes.get(block).element);
  drawGraph();
  if (!block) return fitScene();
  const after = locate(shownBoxes.get(block).element);
  panBy(before.x - after.x, before.y - after.y);
}

function drawGraph() {
  const arranged = arrange(root, state.open, columnBreaks);
  scene.replaceChildren(drawArranged(arranged));
  shownBoxes.clear();
  shownEdges = [];
  const collect = (box) => {
    if (box.item !== root) shownBoxes.set(box.item, box);
    for (const edge of box.edges ?? []) shownEdges.push({ ...edge, block: box.item });
    box.boxes?.forEach(collect);
  };
  collect(arranged);
  markGraph();
}

function markGraph() {
  const { item: selected, needed, matches } = state;
  for (const { item, element, boxes } of shownBoxes.values()) {
    element.setAttribute("aria-selected", item === selected);
    element.classList.toggle("dimmed", Boolean(needed && !needed.has(item)));
    element.classList.toggle("match", !boxes && matches.some((match) => contains(item, match)));
  }
  for (const { source, target, block, element } of shownEdges) {
    const leadsTo = (layer) => (target ? contains(target, layer) : !contains(block, layer));
    const readers = source.readers.filter(({ layer }) => leadsTo(layer));
    const isNeeded = !needed || readers.some((x) => needed.has(x.layer) && !x.input.unread);
    const isActive = isNeeded && readers.some(({ layer }) => layer === selected);
    element.classList.toggle("dimmed", !isNeeded);
    element.classList.toggle("active", isActive);
    // Edges share lines, so the stronger one must lie on top.
    if (!isNeeded) element.parentNode.prepend(element);
    if (isActive) element.parentNode.append(element);
  }
  viewport.setAttribute("aria-activedescendant", selected ? `item-${selected.id}` : "");
  colourBoxes([...shownBoxes.values()]);
}
