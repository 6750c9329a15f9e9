// The model as a tree of blocks and layers. An item's contents directly follow it in `items`.

import { readData } from "./dom.js";

export const data = readData();
export const items = data.items;
export const root = items[0];
export const layers = items.filter((item) => !item.children);

for (const [id, item] of items.entries()) {
  Object.assign(item, { id, end: item.end ?? id + 1, readers: [] });
  item.children = item.children?.map((child) => items[child]);
  for (const child of item.children ?? []) child.parent = item;
}
for (const layer of layers) {
  for (const input of layer.inputs) items[input.source].readers.push({ layer, input });
}

export function contains(outer, inner) {
  return outer.id <= inner.id && inner.id < outer.end;
}

/** Return the layers inside a block, or a layer itself. */
export function listLayers(item) {
  item.layers ??= items.slice(item.id, item.end).filter((each) => !each.children);
  return item.layers;
}

/** Return the blocks around an item, the outermost first, without the root. */
export function listAncestors(item) {
  return item.parent?.parent ? [...listAncestors(item.parent), item.parent] : [];
}

/** Return the layers whose values leave a block or the model, or a layer itself. */
export function listEnds(item) {
  const leaves = ({ readers, outputs }) =>
    !readers.length ||
    outputs.some((output) => "result" in output) ||
    readers.some(({ layer }) => !contains(item, layer));
  return listLayers(item).filter(leaves);
}

/** Return the layers that a cut at this layer computes, and the blocks around them. */
export function findNeeded(layer) {
  const needed = new Set([layer]);
  for (const each of needed) {
    if (each.parent) needed.add(each.parent);
    for (const input of each.inputs ?? []) {
      if (!input.unread) needed.add(items[input.source]);
    }
  }
  return needed;
}

/** Sum a count over an item's layers. It is null if any of them is unknown. */
export function sumOver(item, key) {
  const counts = listLayers(item).map((layer) => layer[key]);
  return counts.includes(null) ? null : counts.reduce((sum, count) => sum + count, 0);
}

/** Return the layer and the number of the output that have a name, as `--layer` takes it. */
export function findOutput(name) {
  for (const layer of layers) {
    const output = layer.outputs.findIndex((each) => each.name === name);
    if (output >= 0) return { item: layer, output };
  }
  const named = layers.filter((layer) => layer.name === name);
  return named.length === 1 ? { item: named[0], output: 0 } : null;
}
