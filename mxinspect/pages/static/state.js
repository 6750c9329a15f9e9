// What the user has opened, selected and searched for. The parts of the page listen for changes.

import { contains, findNeeded, listAncestors, root } from "./tree.js";

export const state = {
  open: new Set([root]),
  /** The selected layer or block, and the number of a layer's selected output. */
  item: null,
  output: 0,
  /** What a cut at the selected layer needs, or null if no layer is selected. */
  needed: null,
  matches: [],
};

const changes = new EventTarget();

/** Listen for "fold" (with the block that changed, if only one did), "select" or "mark". */
export function listen(change, listener) {
  changes.addEventListener(change, (event) => listener(event.detail));
}

export function announce(change, detail) {
  changes.dispatchEvent(new CustomEvent(change, { detail }));
}

/** Select an item, or with null nothing, and open the blocks around it. */
export function select(item, output = 0) {
  const closed = item ? listAncestors(item).filter((block) => !state.open.has(block)) : [];
  for (const block of closed) state.open.add(block);
  Object.assign(state, { item, output, needed: item?.outputs ? findNeeded(item) : null });
  if (closed.length) announce("fold", closed[0]);
  announce("select", { wasHidden: closed.length > 0 });
}

/** Open or close a block, and select it. */
export function toggle(block) {
  if (!state.open.delete(block)) state.open.add(block);
  announce("fold", block);
  select(block);
}

/** Open exactly these blocks. A selection that this would hide is dropped. */
export function openOnly(blocks) {
  state.open = new Set([root, ...blocks]);
  const hides = (block) => !state.open.has(block) && contains(block, state.item);
  if (state.item && listAncestors(state.item).some(hides)) select(null);
  announce("fold");
}
