// The elements of the graph: a box for each layer or closed block, and a frame for an open block.

import { html, svg } from "./dom.js";
import { countOf, formatShape } from "./format.js";
import { select, toggle } from "./state.js";
import { listAncestors, listEnds, listLayers, root } from "./tree.js";

/** Return the element of an arranged item. Each box and edge in it gets its own `element`. */
export function drawArranged(box) {
  const { item, left = 0, top = 0, width, height } = box;
  const sides = Object.entries({ left, top, width, height });
  const style = Object.fromEntries(sides.map(([side, pixels]) => [side, `${pixels}px`]));
  if (item !== root) box.element = drawBox(item, Boolean(box.boxes));
  const inside = box.boxes && [drawEdges(box), box.boxes.map(drawArranged)];
  const kind = item !== root && box.boxes ? "place frame" : "place";
  return html("div", { class: kind, style }, inside, box.element);
}

/** Return a few words on what a block holds. */
export function describeBlock(block) {
  const { repeats } = block;
  return repeats > 1 ? `${repeats} equal blocks` : countOf(listLayers(block).length, "layer");
}

function drawEdges(box) {
  for (const edge of box.edges) {
    const tip = edge.tip && svg("path", { class: "tip", d: edge.tip });
    edge.element = svg("g", { class: "edge" }, svg("path", { d: edge.path }), tip);
  }
  const edges = box.edges.map((edge) => edge.element);
  return svg("svg", { width: box.width, height: box.height, "aria-hidden": "true" }, edges);
}

function drawBox(item, isOpen) {
  const inside = listLayers(item);
  const isBlock = Boolean(item.children);
  const summary = isBlock ? describeBlock(item) : item.summary;
  const attributes = {
    id: `item-${item.id}`,
    class: `box ${isBlock ? "block" : "layer"}${item.repeats > 1 ? " repeated" : ""}`,
    role: "treeitem",
    title: `${item.name}\n${summary}`,
    "data-name": item.name,
    "data-family": item.family,
    "aria-expanded": isBlock && String(isOpen),
    onclick: () => (isBlock ? toggle(item) : select(item)),
  };
  return html(
    "div",
    attributes,
    html("span", { class: "name" }, html("bdi", {}, shortenName(item))),
    html("span", { class: "summary" }, summary.replace(/^Convolution/, "Conv")),
    html("span", { class: "shape" }, describeEnds(item)),
    html("span", { class: "value" }),
    isBlock && !isOpen && drawStripes(inside),
    !isOpen && drawBadges(inside.flatMap((layer) => layer.outputs)),
  );
}

/** Leave out the start of a name where a frame around it already shows that. */
function shortenName(item) {
  const rests = listAncestors(item).map(({ name }) => `_${item.name}`.split(`_${name}_`));
  // A number alone, or Gluon's suffix, says nothing.
  const rest = rests.findLast((parts) => parts.length === 2 && !/^(\d*|fwd)$/.test(parts[1]));
  return rest?.[1] ?? item.name;
}

function describeEnds(item) {
  const shapes = listEnds(item).flatMap((end) => end.outputs.map((x) => formatShape(x.shape)));
  return new Set(shapes).size === 1 ? shapes[0] : countOf(shapes.length, "output");
}

/** Show the mix of a block's operators as a bar of their colours. */
function drawStripes(inside) {
  const stripes = [...Map.groupBy(inside, (layer) => layer.family)].map(([family, members]) =>
    html("i", { "data-family": family, style: { flex: members.length } }),
  );
  return html("span", { class: "stripes" }, stripes);
}

function drawBadges(outputs) {
  const badges = [
    ["danger", "not finite", outputs.some((output) => output.probe?.notFinite)],
    ["cut", "cut", outputs.some((output) => "cut" in output)],
    ["result", "output", outputs.some((output) => "result" in output)],
  ];
  const shown = badges.filter(([, , holds]) => holds);
  const elements = shown.map(([kind, text]) => html("span", { class: `badge ${kind}` }, text));
  return shown.length > 0 && html("span", { class: "badges" }, elements);
}
