// The part of the panel that shows a layer's weights, each with a histogram.

import { html, svg } from "./dom.js";
import { formatShape } from "./format.js";
import { data } from "./tree.js";
import { note, section } from "./widgets.js";

const HISTOGRAM_HEIGHT = 36;
const storedWeights = new Map(Object.entries(data.weights));

export function drawWeights({ weights }) {
  return weights.length > 0 && section("Weights", weights.map(drawWeight));
}

function drawWeight({ name, shape }) {
  const stored = storedWeights.get(name);
  const kind = `${formatShape(shape)} ${stored?.dtype ?? ""}`;
  return html(
    "div",
    { class: "weight" },
    drawRow("row", name, html("span", { class: "muted" }, kind)),
    stored?.counts && [
      drawHistogram(stored.counts),
      drawRow("row axis", stored.min, `mean ${stored.mean}, std ${stored.std}`, stored.max),
    ],
    stored?.min && !stored.counts && note(`Every finite value is ${stored.min}.`),
    stored?.problems.map((problem) => note(`Warning: ${problem}.`, "warning")),
  );
}

function drawRow(kind, ...cells) {
  const spans = cells.map((cell) => html("span", {}, cell));
  return html("div", { class: kind }, spans);
}

function drawHistogram(counts) {
  const highest = Math.max(...counts);
  const bars = counts.map((count, bin) => {
    // A bin with few values stays visible, because outliers matter.
    const height = count && Math.max(1, (HISTOGRAM_HEIGHT * count) / highest);
    return `M${bin} ${HISTOGRAM_HEIGHT}v${-height}h0.85v${height}z`;
  });
  const viewBox = `0 0 ${counts.length} ${HISTOGRAM_HEIGHT}`;
  const frame = { class: "histogram", viewBox, preserveAspectRatio: "none", role: "img" };
  return svg("svg", { ...frame, "aria-label": "Histogram" }, svg("path", { d: bars.join("") }));
}
