// Drawing the points, and panning and zooming them.

import { byId, setChildren, svg } from "./dom.js";
import { drawCaption, drawPicture } from "./map-rows.js";
import { isShown, points, state } from "./map-state.js";

const MARGIN = 36;
const REACH = 14; // how many pixels from a point the pointer may be
const [LEAST_ZOOM, MOST_ZOOM] = [0.5, 500];

export const plot = byId("plot");
const tooltip = byId("tooltip");
const [across, up] = [0, 1].map(measureExtent);
/** The position at the centre of the window, and the scale relative to the one that fits. */
const camera = { x: across.middle, y: up.middle, zoom: 1 };
let hovered = null;

export function startPlot() {
  for (const point of points) {
    point.dot = svg("circle", { style: { "--colour": point.group.colour } });
  }
  addEventListener("statechange", drawDots);
  new ResizeObserver(placeDots).observe(plot);
}

export function fitPoints() {
  Object.assign(camera, { x: across.middle, y: up.middle, zoom: 1 });
  placeDots();
}

export function panBy(right, down) {
  const scale = measureScale();
  camera.x -= right / scale;
  camera.y += down / scale;
  placeDots();
}

/** Zoom about a place in the window, which is its centre unless given. */
export function zoomBy(factor, x = plot.clientWidth / 2, y = plot.clientHeight / 2) {
  const zoom = Math.min(MOST_ZOOM, Math.max(LEAST_ZOOM, camera.zoom * factor));
  const growth = zoom / camera.zoom - 1;
  camera.zoom = zoom;
  panBy((plot.clientWidth / 2 - x) * growth, (plot.clientHeight / 2 - y) * growth);
}

/** Return the points that can be picked: those that are shown, and those that have a ring. */
function listVisiblePoints() {
  const ringed = listRingedPoints();
  return points.filter((point) => isShown(point) || ringed.includes(point));
}

/** Return the visible point for which `measure` is lowest, if that is below `limit`. */
export function findBestPoint(measure, limit = Infinity) {
  let [best, lowest] = [null, limit];
  for (const point of listVisiblePoints()) {
    const value = measure(point);
    if (value < lowest) [best, lowest] = [point, value];
  }
  return best;
}

export function findPointAt(x, y) {
  return findBestPoint((point) => Math.hypot(point.x - x, point.y - y), REACH);
}

/** Mark a point and show its tooltip. With null, or a point outside the window, hide that. */
export function hover(point) {
  if (point === hovered) return;
  hovered = point;
  drawRings();
  tooltip.hidden = !point || !isInWindow(point);
  if (tooltip.hidden) return;
  setChildren(tooltip, drawPicture(point), drawCaption(point));
  const place = (at, size, room) =>
    `${Math.max(0, at + REACH + size < room ? at + REACH : at - REACH - size)}px`;
  tooltip.style.left = "0"; // near the right edge, its text would wrap and its size would change
  tooltip.style.top = place(point.y, tooltip.offsetHeight, plot.clientHeight);
  tooltip.style.left = place(point.x, tooltip.offsetWidth, plot.clientWidth);
}

/** Bring a point to the centre, unless it is in the window already. */
export function reveal(point) {
  if (!isInWindow(point)) panBy(plot.clientWidth / 2 - point.x, plot.clientHeight / 2 - point.y);
}

function isInWindow({ x, y }) {
  return x > 0 && y > 0 && x < plot.clientWidth && y < plot.clientHeight;
}

function measureExtent(axis) {
  const values = points.map((point) => point.position[axis]).sort((a, b) => a - b);
  return { middle: (values[0] + values.at(-1)) / 2, size: values.at(-1) - values[0] || 1 };
}

/** Return the number of pixels for one unit of position. */
function measureScale() {
  const fit = (pixels, { size }) => Math.max(MARGIN, pixels - 2 * MARGIN) / size;
  return camera.zoom * Math.min(fit(plot.clientWidth, across), fit(plot.clientHeight, up));
}

function measureRadius() {
  return Math.min(6.5, Math.max(2, 11 / points.length ** 0.16) * camera.zoom ** 0.3);
}

function drawDots() {
  for (const point of points) point.dot.classList.toggle("faint", !isShown(point));
  const faintFirst = points.toSorted((a, b) => isShown(a) - isShown(b));
  setChildren(
    byId("dots"),
    faintFirst.map((point) => point.dot),
  );
  placeDots();
}

function placeDots() {
  const [scale, radius] = [measureScale(), measureRadius()];
  const [left, top] = [plot.clientWidth / 2, plot.clientHeight / 2];
  for (const point of points) {
    point.x = left + (point.position[0] - camera.x) * scale;
    point.y = top - (point.position[1] - camera.y) * scale;
    point.dot.setAttribute("cx", point.x);
    point.dot.setAttribute("cy", point.y);
    point.dot.setAttribute("r", radius);
  }
  hover(null);
  drawRings();
}

function listRingedPoints() {
  const { selected } = state;
  return selected ? [...selected.neighbours.map(({ point }) => point), selected] : [];
}

/** Mark the hovered point and the selected one, and link that to its neighbours. */
function drawRings() {
  const { selected } = state;
  const ringed = listRingedPoints();
  const drawLink = ({ x, y }) => svg("line", { x1: selected.x, y1: selected.y, x2: x, y2: y });
  const drawRing = (point) =>
    svg("circle", {
      class: point === selected && "selected",
      cx: point.x,
      cy: point.y,
      r: measureRadius() + (point === selected || point === hovered ? 3 : 0.5),
      style: { "--colour": point.group.colour },
    });
  setChildren(byId("links"), ringed.map(drawLink));
  setChildren(byId("rings"), [...new Set([...ringed, hovered])].filter(Boolean).map(drawRing));
}
