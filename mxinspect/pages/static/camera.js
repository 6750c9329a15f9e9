// Panning and zooming the scene in the viewport.

import { byId } from "./dom.js";

const MARGIN = 24;
const LEGIBLE_SCALE = 0.8;
const DRAG_THRESHOLD = 4;

export const viewport = byId("viewport");
export const scene = byId("scene");
const camera = { x: 0, y: 0, scale: 1 };

/** Return the space in which the graph is shown. */
export function measureRoom() {
  const side = (pixels) => Math.max(MARGIN, pixels - 2 * MARGIN);
  return { width: side(viewport.clientWidth), height: side(viewport.clientHeight) };
}

export function panBy(right, down) {
  finishGliding();
  camera.x += right;
  camera.y += down;
  scene.style.transform = `translate(${camera.x}px, ${camera.y}px) scale(${camera.scale})`;
}

/** Zoom about a point of the viewport, which is its centre unless given. */
export function zoomBy(factor, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
  const scale = Math.min(3, Math.max(Math.min(0.02, camera.scale), camera.scale * factor));
  const growth = scale / camera.scale - 1;
  camera.scale = scale;
  panBy((camera.x - x) * growth, (camera.y - y) * growth);
}

export function fitScene() {
  const { offsetWidth: width, offsetHeight: height } = scene.firstChild;
  const room = measureRoom();
  camera.scale = Math.min(1.1, room.width / width, room.height / height);
  camera.x = (viewport.clientWidth - width * camera.scale) / 2;
  camera.y = (viewport.clientHeight - height * camera.scale) / 2;
  panBy(0, 0);
}

/** Return the middle of an element's top edge, in the viewport. */
export function locate(element) {
  finishGliding();
  const [box, outer] = [element, viewport].map((each) => each.getBoundingClientRect());
  return { x: box.left + box.width / 2 - outer.left, y: box.top - outer.top };
}

/** Move as little as needed to show an element legibly. Of a tall one, show the top. */
export function reveal(element, wasHidden) {
  const from = scene.style.transform;
  const room = measureRoom();
  const wanted = Math.min(LEGIBLE_SCALE, room.width / element.offsetWidth);
  const before = locate(element);
  if (camera.scale < 0.8 * wanted) zoomBy(wanted / camera.scale, before.x, before.y);
  const { width, height } = element.getBoundingClientRect();
  const findShift = (start, size, space) => {
    // What was out of sight comes to the middle, where its neighbours show too.
    if (wasHidden || start + size < 0 || start > space)
      return MARGIN + Math.max(0, space - size) / 2 - start;
    return Math.max(MARGIN - start, Math.min(0, MARGIN + space - start - size));
  };
  panBy(
    findShift(before.x - width / 2, width, room.width),
    findShift(before.y, height, room.height),
  );
  if (from !== scene.style.transform && matchMedia("not (prefers-reduced-motion)").matches) {
    scene.animate({ transform: [from, scene.style.transform] }, { duration: 200, easing: "ease" });
  }
}

function finishGliding() {
  for (const animation of scene.getAnimations()) animation.finish();
}

viewport.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
    // A pinch on a touchpad arrives as the wheel with Ctrl.
    if (event.ctrlKey || event.metaKey) {
      const { left, top } = viewport.getBoundingClientRect();
      const steps = Math.max(-25, Math.min(25, event.deltaY * unit));
      zoomBy(Math.exp(-steps / 100), event.clientX - left, event.clientY - top);
    } else {
      panBy(-event.deltaX * unit, -event.deltaY * unit);
    }
  },
  { passive: false },
);

let pointer = null;
let isDragging = false;
viewport.addEventListener("pointerdown", (event) => {
  [pointer, isDragging] = [event, false];
});
viewport.addEventListener("pointermove", (event) => {
  if (!event.buttons || event.pointerId !== pointer?.pointerId) return;
  const [right, down] = [event.clientX - pointer.clientX, event.clientY - pointer.clientY];
  if (!isDragging && Math.hypot(right, down) < DRAG_THRESHOLD) return;
  [pointer, isDragging] = [event, true];
  viewport.setPointerCapture(event.pointerId);
  panBy(right, down);
});
addEventListener("pointerup", () => {
  pointer = null;
});
// The end of a drag is no click.
viewport.addEventListener("click", (event) => isDragging && event.stopImmediatePropagation(), true);
