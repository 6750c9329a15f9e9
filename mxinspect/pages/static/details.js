// The panel for a selected layer or block.

import { hasAddress } from "./address.js";
import { describeBlock } from "./boxes.js";
import { factList, html } from "./dom.js";
import { drawExtract } from "./extract.js";
import { formatCount, formatShape, formatShare } from "./format.js";
import { drawFindings, drawMaps } from "./samples.js";
import { contains, items, listAncestors, listEnds, listLayers, root, sumOver } from "./tree.js";
import { drawWeights } from "./weights.js";
import { breakName, copyButton, linkTo, note, section } from "./widgets.js";

export function drawLayer(layer, index) {
  const output = layer.outputs[index];
  const readers = layer.readers.filter(({ input }) => input.output === index);
  const siblings = layer.outputs.length > 1 && layer.outputs.map((_, x) => drawEnd(layer, x));
  const connections = [
    ...layer.inputs.map(({ slot, source, output }) => [slot, drawEnd(items[source], output)]),
    ["Read by", readers.length > 0 && readers.map((reader) => drawEnd(reader.layer, 0))],
    ["Outputs", siblings],
  ];
  return [
    drawHeading(layer, output.name, layer.summary),
    layer.family === "unknown" && note("mxinspect does not know this operator.", "warning"),
    factList([
      ["Shape", formatShape(output.shape)],
      ...listCosts(layer),
      ["Receptive field", output.field && `${formatShape(output.field)} pixels`],
      ["Suggested cut", output.cut],
      ["Model output", "result" in output && (output.result || "yes")],
    ]),
    drawMaps(output),
    output.extract && drawExtract(output.extract),
    drawFindings(output),
    section("Inputs and readers", factList(connections)),
    drawWeights(layer),
    drawAttributes(layer.attributes),
  ];
}

export function drawBlock(block) {
  const operators = [...Map.groupBy(listLayers(block), (layer) => layer.op)]
    .sort(([, a], [, b]) => b.length - a.length)
    .map(([op, members]) => [op, formatCount(members.length)]);
  const ends = listEnds(block);
  const sources = block.ports.inputs.map((source) => items[source]);
  const isInside = (layer) => contains(block, layer);
  const connections = [
    ["Reads", sources.flatMap((layer) => drawReadOutputs(layer, isInside))],
    ["Ends at", ends.flatMap((layer) => drawReadOutputs(layer, (reader) => !isInside(reader)))],
  ];
  return [
    drawHeading(block, block.name, describeBlock(block)),
    factList(listCosts(block)),
    ends.length === 1 && drawMaps(ends[0].outputs[0]),
    section("Inputs and outputs", factList(connections.filter(([, links]) => links.length))),
    section("Operators", factList(operators)),
  ];
}

function drawHeading(item, name, summary) {
  const around = listAncestors(item).map((block) => [" › ", linkTo(block)]);
  const link = item.outputs && hasAddress && copyButton("Copy link", () => location.href);
  return html(
    "div",
    { class: "heading" },
    html("nav", { class: "muted" }, linkTo(null, 0, "Summary"), around),
    html("div", { class: "row" }, html("h2", {}, breakName(name)), link),
    note(summary),
  );
}

function listCosts(item) {
  return Object.entries({ Parameters: "parameters", "Multiply-adds": "multiplyAdds" }).map(
    ([heading, key]) => {
      const [count, total] = [sumOver(item, key), sumOver(root, key)];
      const share = count > 0 && total > 0 && ` ${formatShare(count / total)} of the model`;
      return [heading, [formatCount(count), html("span", { class: "muted" }, share)]];
    },
  );
}

function drawEnd(layer, index) {
  const shape = html("span", { class: "muted" }, ` ${formatShape(layer.outputs[index].shape)}`);
  return html("div", {}, linkTo(layer, index), shape);
}

/** Draw the outputs of a layer that the accepted readers take, or all if the layer has no reader. */
function drawReadOutputs(layer, accepts) {
  const read = layer.readers.filter((x) => accepts(x.layer)).map(({ input }) => input.output);
  const indices = [...layer.outputs.keys()].filter((x) => !read.length || read.includes(x));
  return indices.map((index) => drawEnd(layer, index));
}

function drawAttributes({ given, defaults }) {
  const asDefault = ([key, value]) => [key, html("span", { class: "muted" }, `${value} (default)`)];
  const pairs = [...Object.entries(given), ...Object.entries(defaults).map(asDefault)];
  return pairs.length > 0 && section("Attributes", factList(pairs));
}
