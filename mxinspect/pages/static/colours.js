// Colouring the boxes by operator or by a number, and the legend that explains it.

import { byId, html, setChildren } from "./dom.js";
import { abbreviateCount, formatShare } from "./format.js";
import { announce } from "./state.js";
import { data, layers, listLayers, sumOver } from "./tree.js";

const FAMILIES = {
  convolution: "Convolution",
  dense: "Dense",
  normalisation: "Normalisation",
  activation: "Activation",
  pooling: "Pooling",
  merging: "Element-wise, joining",
  other: "Other",
  unknown: "Unknown operator",
};

const byCount = (key) => ({ measure: (item) => sumOver(item, key), format: abbreviateCount });

/** Colour by one of probe's findings. A block shows the highest among its layers. */
function byFinding(read, format) {
  const measure = (item) => {
    const outputs = listLayers(item).flatMap((layer) => layer.outputs);
    const values = outputs.map((output) => read(output.probe ?? {})).filter(Number.isFinite);
    return values.length ? Math.max(...values) : undefined;
  };
  return { measure, format, note: "A block shows the highest value among its layers." };
}

const round = (value) => String(Number(value.toPrecision(3)));
const SCALES = {
  Operator: null,
  Parameters: byCount("parameters"),
  "Multiply-adds": byCount("multiplyAdds"),
  ...(data.samples && {
    "Dead channels": byFinding((x) => x.dead / x.channels, formatShare),
    "BatchNorm misfit": byFinding((x) => x.misfit, round),
    "Largest value": byFinding((x) => x.largest, round),
    "Values not finite": byFinding((x) => x.notFinite, abbreviateCount),
    Time: {
      measure: (item) => listLayers(item).reduce((sum, x) => sum + secondsOf(x), 0),
      format: (seconds) => `${round(1000 * seconds)} ms`,
    },
  }),
};

function secondsOf(layer) {
  return layer.outputs[0].probe?.seconds ?? 0;
}

export function startColours() {
  const options = Object.keys(SCALES).map((name) => html("option", {}, name));
  setChildren(byId("colour"), options);
  byId("colour").addEventListener("change", () => announce("mark"));
}

/** Colour the layers and closed blocks. The scale ends at the highest value among them. */
export function colourBoxes(shown) {
  const name = byId("colour").value;
  const scale = SCALES[name];
  const closed = shown.filter((box) => !box.boxes);
  const values = closed.map(({ item }) => scale?.measure(item));
  const highest = values.reduce((most, value) => Math.max(most, value ?? 0), 0);
  for (const [index, { element }] of closed.entries()) {
    const value = values[index];
    const text = value === null ? "?" : value === undefined ? "" : scale.format(value);
    element.style.setProperty("--share", value ? value / highest : 0);
    element.querySelector(".value").textContent = text;
  }
  byId("scene").classList.toggle("measured", Boolean(scale));
  setChildren(byId("legend"), scale ? drawRamp(name, scale, highest) : drawFamilies());
}

function drawRamp(name, { format, note }, highest) {
  const ramp = html("span", {}, "0", html("i", { class: "ramp" }), format(highest));
  return [html("span", {}, name), ramp, note && html("span", {}, note)];
}

function drawFamilies() {
  const present = new Set(layers.map((layer) => layer.family));
  return Object.entries(FAMILIES)
    .filter(([family]) => present.has(family))
    .map(([family, name]) => html("span", {}, html("i", { "data-family": family }), name));
}
