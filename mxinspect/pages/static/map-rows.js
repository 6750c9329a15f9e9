// How a row is shown in the tooltip and in the side panel.

import { html } from "./dom.js";
import { classes, points } from "./map-state.js";

const hasPictures = points.some((point) => point.picture);

/** Create a row's thumbnail. If only some rows lack theirs, an empty square takes its place. */
export function drawPicture({ picture }) {
  if (picture) return html("img", { class: "picture", src: picture, alt: "" });
  return hasPictures && html("span", { class: "picture", title: "No thumbnail" });
}

/** Create a class's name, with a dot of its colour. */
export function drawLabel({ name, colour }) {
  return html("span", { class: "label", title: name, style: { "--colour": colour } }, name);
}

/** Create a row's id, its label, and remarks such as its time in a video. */
export function drawCaption(point, idTag = "div") {
  const breakableId = point.id.split(/(?<=\/)/).map((part) => [part, html("wbr")]);
  return html(
    "div",
    { class: "text" },
    html(idTag, { class: "id" }, breakableId),
    html(
      "div",
      { class: "muted" },
      classes.length > 0 && drawLabel(point.group),
      point.remarks.join(" · "),
    ),
  );
}
