// The parts of the panel that show what the model did with the user's inputs.

import { factList, html } from "./dom.js";
import { countOf, formatCount } from "./format.js";
import { data } from "./tree.js";
import { note, section } from "./widgets.js";

export function drawVerdict() {
  if (!data.samples) return null;
  const { verdict, image, inputs, failed } = data.samples;
  const sentences = verdict.map((sentence) => html("p", {}, sentence));
  const failures = failed > 0 && note(`${formatCount(failed)} of them failed.`, "warning");
  return section(`On ${countOf(inputs, "input")}`, failures, image && drawImage(image), sentences);
}

export function drawMaps({ maps, isImage }) {
  if (isImage) return section("The first input", drawImage(data.samples.image));
  if (!maps) return null;
  const count = maps.channels.length;
  // The maps lie side by side in one picture, and each tile shows its part.
  const tiles = maps.channels.map((channel, index) => {
    const style = {
      "aspect-ratio": maps.aspect,
      "background-image": `url(${maps.picture})`,
      "background-size": `${100 * count}% 100%`,
      "background-position": `${(100 * index) / Math.max(1, count - 1)}% 0`,
    };
    const tile = html("div", { style, role: "img", "aria-label": `Channel ${channel}` });
    return html("figure", {}, tile, html("figcaption", {}, `#${channel}`));
  });
  const fed = html("img", { src: data.samples.image.picture, alt: "The input" });
  const input = html("figure", {}, fed, html("figcaption", {}, "input"));
  return section(
    "Strongest feature maps",
    html("div", { class: maps.aspect > 3 ? "maps wide" : "maps" }, input, tiles),
    note("These channels have the highest mean. Each has its own colour scale."),
  );
}

export function drawFindings({ probe }) {
  if (!probe) return null;
  const facts = factList([
    ["Range", probe.min && `${probe.min} to ${probe.max}`],
    ["Mean, std", probe.mean && `${probe.mean}, ${probe.std}`],
    ["Not finite", probe.notFinite > 0 && note(formatCount(probe.notFinite), "danger")],
    ["Dead channels", "dead" in probe && `${probe.dead} of ${probe.channels}`],
    ["BatchNorm misfit", probe.misfit?.toPrecision(3)],
    ["Time", probe.seconds ? `${(1000 * probe.seconds).toPrecision(3)} ms` : null],
  ]);
  return section(`On ${countOf(data.samples.inputs - data.samples.failed, "input")}`, facts);
}

function drawImage({ picture, caption }) {
  const image = html("img", { src: picture, alt: "The first input" });
  return html("figure", { class: "fed" }, image, html("figcaption", {}, caption));
}
