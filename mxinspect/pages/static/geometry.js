// Positions for the open blocks. Graphviz has placed each block's children as closed boxes in rows.
// Here those rows and x positions are stretched around the children that are open.

import { data, items, root } from "./tree.js";

const BOX_HEIGHT = 42;
const ROW_GAP = 20;
const PADDING = 14;
const GUTTER = 44;
const LANE = 7;

/**
 * Return an item's size and, if it is among `open`, its `boxes` and `edges` relative to its corner.
 * `axis` is the x by which it lines up with its neighbours. A new column begins at each
 * row in `breaks`.
 */
export function arrange(item, open, breaks = []) {
  if (!open.has(item)) {
    return { item, width: data.boxWidth, height: BOX_HEIGHT, axis: data.boxWidth / 2 };
  }
  const layout = data.layouts[item.layout];
  const boxes = item.children.map((child) => arrange(child, open));
  const cells = layout.cells.map(([x, row], index) => ({ x, row, box: boxes[index] }));
  const routes = layout.routes.map((route) => route.map((index) => cells[index]));
  const ports = (side, first) =>
    new Map(item.ports[side].map((wire, index) => [wire, cells[first + index]]));
  const inputs = ports("inputs", boxes.length);
  const outputs = ports("outputs", boxes.length + inputs.size);

  const [padding, header] = item === root ? [0, 0] : [PADDING, BOX_HEIGHT];
  const top = breaks.length ? ROW_GAP : header + (inputs.size ? 0 : padding);
  const columns = [];
  for (const [index, first] of [0, ...breaks].entries()) {
    const own = cells.filter(({ row }) => row >= first && row < (breaks[index] ?? Infinity));
    const left = index ? columns.at(-1).right + GUTTER : padding;
    const column = { top, right: spreadAcross(own, left), lanes: [] };
    for (const cell of own) cell.column = column;
    column.bottom = stackRows(own, routes, top);
    columns.push(column);
  }
  const bottom = Math.max(...columns.map((column) => column.bottom));
  const width = columns.at(-1).right + padding;
  return {
    item,
    boxes,
    cells,
    inputs,
    outputs,
    edges: routes.map((route, index) => traceEdge(route, item.wires[index])),
    width,
    axis: outputs.size === 1 ? [...outputs.values()][0].x : width / 2,
    height: bottom + (breaks.length ? ROW_GAP : outputs.size ? 0 : padding),
  };
}

/** Give cells their final x, beginning at `left`, and return their right end. */
function spreadAcross(cells, left) {
  const stretch = makeStretch(cells.filter((cell) => cell.box?.boxes));
  const findLeft = ({ x, box }) => x - (box?.axis ?? 0);
  for (const cell of cells) cell.x = stretch(cell.x);
  const shift = left - cells.reduce((x, cell) => Math.min(x, findLeft(cell)), Infinity);
  for (const cell of cells) {
    cell.x += shift;
    if (cell.box) cell.box.left = findLeft(cell);
  }
  return cells.reduce((x, cell) => Math.max(x, findLeft(cell) + (cell.box?.width ?? 0)), left);
}

/** Return an increasing map of x that widens the place of each open box to its real width. */
function makeStretch(opened) {
  const half = data.boxWidth / 2;
  const reach = ({ axis, width }) => Math.max(axis, width - axis);
  const spans = opened.map(({ x, box }) => ({ centre: x, factor: reach(box) / half }));
  const knots = [...new Set(opened.flatMap(({ x }) => [x - half, x + half]))].sort((a, b) => a - b);
  const pieces = knots.slice(1).map((end, index) => {
    const start = knots[index];
    const over = spans.filter(({ centre }) => Math.abs((start + end) / 2 - centre) < half);
    return { start, end, growth: Math.max(1, ...over.map(({ factor }) => factor)) - 1 };
  });
  const added = (x, { start, end, growth }) => growth * Math.max(0, Math.min(x, end) - start);
  return (x) => pieces.reduce((sum, piece) => sum + added(x, piece), x);
}

/** Give cells the top and bottom of their rows, and return the bottom of the last. */
function stackRows(cells, routes, top) {
  const sideways = new Map();
  for (const route of routes) {
    for (const [index, cell] of route.slice(1).entries()) {
      const shift = cell.column === route[index].column ? Math.abs(cell.x - route[index].x) : 0;
      sideways.set(cell.row, Math.max(shift, sideways.get(cell.row) ?? 0));
    }
  }
  let bottom = null;
  for (const [row, members] of [...Map.groupBy(cells, (x) => x.row)].sort(([a], [b]) => a - b)) {
    const y = bottom === null ? top : bottom + ROW_GAP + Math.min(40, sideways.get(row) / 20 || 0);
    bottom = y + Math.max(...members.map((cell) => cell.box?.height ?? 0));
    for (const cell of members) {
      Object.assign(cell, { top: y, bottom });
      if (cell.box) cell.box.top = y;
    }
  }
  return bottom ?? top;
}

/** Return an edge's SVG path. It is upright within rows, and bends only between them. */
function traceEdge(route, wire) {
  const findX = ({ x, box }, side) => (box?.boxes ? box.left + box[side].get(wire).x : x);
  const [first, last] = [route[0], route.at(-1)];
  let x = findX(first, "outputs");
  let path = `M${x} ${first.top + (first.box?.height ?? 0)}`;
  for (const [index, cell] of route.slice(1).entries()) {
    const from = route[index];
    const nextX = cell === last ? findX(cell, "inputs") : cell.x;
    if (cell.column === from.column) {
      const end = cell.top - (cell.box ? 5 : 0);
      const middle = (from.bottom + end) / 2;
      path += `V${from.bottom}C${x} ${middle} ${nextX} ${middle} ${nextX} ${end}V${cell.top}`;
    } else {
      path += traceWrap(from.column, wire, nextX);
    }
    x = nextX;
  }
  const tip = last.box && `M${x} ${last.top}l-3.5 -6h7z`;
  return { source: items[wire], target: last.box?.item, path, tip };
}

/** Continue a path from the bottom of a column, up its gutter, to `x` at the top of the next. */
function traceWrap({ top, right, bottom, lanes }, wire, x) {
  if (!lanes.includes(wire)) lanes.push(wire);
  const offset = LANE * lanes.indexOf(wire);
  const [low, lane, high] = [bottom + 16 + offset, right + 15 + offset, top - 18 - offset];
  const down = `V${low - 6}q0 6 6 6H${lane - 6}q6 0 6 -6`;
  return `${down}V${high + 6}q0 -6 6 -6H${x - 6}q6 0 6 6V${top}`;
}
