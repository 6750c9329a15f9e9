// Using the map with the pointer, the buttons and the keyboard.

import { byId } from "./dom.js";
import {
  findBestPoint,
  findPointAt,
  fitPoints,
  hover,
  panBy,
  plot,
  reveal,
  zoomBy,
} from "./map-plot.js";
import { state, update } from "./map-state.js";

const ZOOM_STEP = 1.4;
const PAN_STEP = 80;
const DRAG_THRESHOLD = 4;
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEYS = {
  "/": () => byId("query").select(),
  Escape: goBack,
  "+": () => zoomBy(ZOOM_STEP),
  "=": () => zoomBy(ZOOM_STEP),
  "-": () => zoomBy(1 / ZOOM_STEP),
  0: fitPoints,
};

export function startControls() {
  byId("zoom-in").addEventListener("click", KEYS["+"]);
  byId("zoom-out").addEventListener("click", KEYS["-"]);
  byId("fit").addEventListener("click", fitPoints);
  addEventListener("keydown", handleKey);
  plot.addEventListener("wheel", handleWheel, { passive: false });
  startPointer();
}

/** Close the selected point, or else end the search, or else show all classes. */
export function goBack() {
  if (state.selected) update({ selected: null });
  else if (state.query) update({ query: "" });
  else update({ chosen: new Set() });
  plot.focus();
}

function locatePointer({ clientX, clientY }) {
  const { left, top } = plot.getBoundingClientRect();
  return [clientX - left, clientY - top];
}

function startPointer() {
  let [pressed, isDragging] = [null, false];
  plot.addEventListener("pointerdown", (event) => {
    if (event.button || !event.isPrimary) return;
    [pressed, isDragging] = [event, false];
    plot.setPointerCapture(event.pointerId);
  });
  plot.addEventListener("pointermove", (event) => {
    if (!pressed) hover(findPointAt(...locatePointer(event)));
    if (event.pointerId !== pressed?.pointerId) return;
    const shift = [event.clientX - pressed.clientX, event.clientY - pressed.clientY];
    if (!isDragging && Math.hypot(...shift) < DRAG_THRESHOLD) return;
    [pressed, isDragging] = [event, true];
    panBy(...shift);
  });
  plot.addEventListener("pointerup", () => {
    if (pressed && !isDragging) update({ selected: findPointAt(...locatePointer(pressed)) });
    pressed = null;
  });
  plot.addEventListener("pointercancel", () => {
    pressed = null;
  });
  plot.addEventListener("pointerleave", () => hover(null));
}

function handleWheel(event) {
  event.preventDefault();
  const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20);
  // A pinch on a touchpad arrives as the wheel with Ctrl, in small steps.
  const amount = Math.max(-0.4, Math.min(0.4, pixels / (event.ctrlKey ? 100 : 400)));
  zoomBy(Math.exp(-amount), ...locatePointer(event));
}

function handleKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const direction = DIRECTIONS[key];
  if (target.matches("input") && (key !== "Escape" || target.id !== "query")) return;
  if (KEYS[key]) KEYS[key]();
  else if (!direction) return;
  else if (target.matches("#panel .row, #classes button")) moveFocus(target, direction[1]);
  else if (target.closest("aside, nav")) return;
  else if (event.shiftKey) panBy(-PAN_STEP * direction[0], -PAN_STEP * direction[1]);
  else moveSelection(...direction);
  event.preventDefault();
}

function moveFocus(button, step) {
  const buttons = [...button.parentElement.querySelectorAll("button:not([hidden])")];
  buttons[buttons.indexOf(button) + step]?.focus();
}

/** Select the next point in a direction. Without a selection, start at the centre. */
function moveSelection(right, down) {
  const from = state.selected ?? { x: plot.clientWidth / 2, y: plot.clientHeight / 2 };
  const next = findBestPoint((point) => {
    const [x, y] = [point.x - from.x, point.y - from.y];
    if (!state.selected) return Math.hypot(x, y);
    const [ahead, aside] = [x * right + y * down, Math.abs(x * down - y * right)];
    return ahead > 0 ? ahead + 2 * aside : Infinity;
  });
  if (!next) return;
  update({ selected: next });
  reveal(next);
}
