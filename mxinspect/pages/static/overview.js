// Choosing the first picture: which blocks are open, and where the graph wraps into columns.

import { arrange } from "./geometry.js";
import { data, root } from "./tree.js";

const MOST_BOXES = 40;
const MOST_COLUMNS = 12;
const MOST_WRAPPED_WIRES = 3;
const SMALLEST_OPEN_SCALE = 0.75;

/** Open the stages that hold a run of equal blocks, provided that the picture stays legible. */
export function chooseOverview(room) {
  const isRun = (item) => item.repeats > 1;
  const stages = root.children.filter((item) => !isRun(item) && item.children?.some(isRun));
  const boxes = [root, ...stages].flatMap((block) => block.children);
  const detailed = boxes.length <= MOST_BOXES && chooseColumns(new Set([root, ...stages]), room);
  return detailed.scale >= SMALLEST_OPEN_SCALE ? detailed : chooseColumns(new Set([root]), room);
}

/** Return the rows at which to wrap the graph, so that it is largest in the window. */
function chooseColumns(open, room) {
  const whole = arrange(root, open);
  const rows = listPossibleBreaks(whole.cells);
  let best = { score: -1 };
  for (let count = 1; count <= Math.min(rows.length + 1, MOST_COLUMNS); count++) {
    const chosen = Array.from({ length: count - 1 }, (_, index) => {
      const even = (whole.height * (index + 1)) / count;
      const cost = ({ top, wires }) => Math.abs(top - even) + 120 * wires;
      return rows.reduce((a, b) => (cost(b) < cost(a) ? b : a)).row;
    });
    const breaks = [...new Set(chosen)].sort((a, b) => a - b);
    const { width, height } = arrange(root, open, breaks);
    const scale = Math.min(1, room.width / width, room.height / height);
    // One more column must make the picture clearly larger.
    const score = scale * 0.9 ** breaks.length;
    if (score > best.score) best = { score, scale, open, breaks };
  }
  return best;
}

/** Return the rows that only a few wires enter. */
function listPossibleBreaks(cells) {
  const steps = data.layouts[root.layout].routes.flatMap((route, index) =>
    route.slice(1).map((cell) => ({ ...cells[cell], wire: root.wires[index] })),
  );
  const rows = [...Map.groupBy(steps, (step) => step.row)].map(([row, entering]) => {
    return { row, top: entering[0].top, wires: new Set(entering.map((x) => x.wire)).size };
  });
  return rows.filter(({ wires }) => wires <= MOST_WRAPPED_WIRES);
}
