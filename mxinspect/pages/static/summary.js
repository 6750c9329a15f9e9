// The panel while nothing is selected: what `mxinspect info` reports.

import { factList, html } from "./dom.js";
import { abbreviateCount, formatCount, formatShape } from "./format.js";
import { drawVerdict } from "./samples.js";
import { data, layers } from "./tree.js";
import { linkTo, section } from "./widgets.js";

const SHORTCUTS = [
  ["Click, Enter", "Open or close a block"],
  ["↑ ↓ ← →", "Move through layers and blocks"],
  ["Drag, Shift ↑ ↓", "Pan"],
  ["Ctrl wheel, + − 0", "Zoom, and fit to the window"],
  ["/", "Search"],
  ["Esc", "Return to this summary"],
];

export function drawSummary() {
  const { layers: count, parameters, multiply_adds: multiplyAdds } = data.totals;
  const cuts = layers.flatMap((layer) =>
    layer.outputs.map((output, index) => "cut" in output && drawCut(layer, index)).filter(Boolean),
  );
  return [
    html(
      "div",
      { class: "totals" },
      drawTotal(count, "layers"),
      drawTotal(parameters, "parameters"),
      drawTotal(multiplyAdds, "multiply-adds"),
    ),
    drawVerdict(),
    cuts.length > 0 && section("Suggested cuts", cuts),
    section("Model", factList(data.facts.filter(([heading]) => heading !== "Cut"))),
    section("Mouse and keys", factList(SHORTCUTS)),
  ];
}

function drawTotal(count, noun) {
  const number = html("strong", {}, abbreviateCount(count));
  return html("div", { title: formatCount(count) }, number, html("span", { class: "muted" }, noun));
}

function drawCut(layer, index) {
  const { shape, cut } = layer.outputs[index];
  const details = html("span", { class: "muted" }, ` ${formatShape(shape)}, ${cut}`);
  return html("p", {}, linkTo(layer, index), details);
}
