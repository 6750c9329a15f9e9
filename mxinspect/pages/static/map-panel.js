// The side panel: a summary, the rows that a filter leaves, or a point's nearest neighbours.

import { byId, factList, html, setChildren } from "./dom.js";
import { goBack } from "./map-controls.js";
import { hover, reveal } from "./map-plot.js";
import { drawCaption, drawPicture } from "./map-rows.js";
import { data, formatCount, formatInteger, isShown, points, state, update } from "./map-state.js";

const MOST_LISTED = 100;
const isSample = points.length < data.total;

export function drawPanel() {
  const panel = byId("panel");
  if (state.selected) setChildren(panel, drawSelection(state.selected));
  else setChildren(panel, state.query || state.chosen.size ? drawMatches() : drawSummary());
  panel.scrollTop = 0;
}

function drawSummary() {
  const drawFigure = (value, caption) =>
    html("div", {}, html("strong", {}, value), html("span", { class: "muted" }, caption));
  const hasAccuracy = data.accuracy !== null;
  const classCount = data.classes.length;
  return [
    html(
      "div",
      { class: "totals" },
      drawFigure(formatInteger(points.length), isSample ? "sampled rows" : "rows"),
      classCount > 0 && drawFigure(formatInteger(classCount), classCount > 1 ? "classes" : "class"),
      hasAccuracy && drawFigure(`${(100 * data.accuracy).toFixed(1)}%`, "accuracy"),
    ),
    factList([
      ["Layer", data.layer],
      ["Row size", formatCount(data.width, "value")],
      ["Whole file", isSample && formatCount(data.total, "finished row")],
      ["Failed", data.failed > 0 && formatCount(data.failed, "input")],
      ["Not finished", data.pending > 0 && formatCount(data.pending, "input")],
      ["Projection", `${data.method}. Distances on the map are only a rough guide.`],
      [
        "Accuracy",
        hasAccuracy &&
          "The share of labelled rows on this map whose nearest labelled row has the same label.",
      ],
    ]),
    data.note && html("p", { class: "warning" }, data.note),
    html("h3", {}, "How to use it"),
    factList([
      ["Click a point", "List its nearest neighbours"],
      ["Click classes", classCount > 0 && "Show only those"],
      ["Drag, scroll", "Pan and zoom"],
      ["Arrow keys", "Select a point. With Shift, pan."],
      ["Esc", "Go back"],
    ]),
  ];
}

function drawMatches() {
  const isExact = (point) => point.id.toLowerCase() === state.query;
  const matches = points.filter(isShown).sort((a, b) => isExact(b) - isExact(a));
  const listed = matches.slice(0, MOST_LISTED);
  return [
    html("h2", {}, formatCount(matches.length, "matching row")),
    drawNote(state.query && state.chosen.size > 0 && "Only the chosen classes are searched."),
    drawNote(isSample && `Among the ${formatInteger(points.length)} sampled rows.`),
    drawNote(listed.length < matches.length && `The first ${MOST_LISTED} are listed.`),
    html(
      "div",
      { id: "matches" },
      listed.map((point) => drawRow(point)),
    ),
  ];
}

function drawSelection(point) {
  const count = formatInteger(points.length);
  const rows = data.pending ? "finished rows" : "rows";
  const scope = isSample
    ? `the ${count} sampled rows, not all ${formatInteger(data.total)} of the file`
    : `all ${count} ${rows} of the file`;
  const close = { type: "button", title: "Close ( Esc )", "aria-label": "Close", onclick: goBack };
  return [
    html(
      "div",
      { id: "selected", class: "heading" },
      drawPicture(point),
      drawCaption(point, "h2"),
      html("button", close, "×"),
    ),
    html("h3", {}, "Nearest neighbours"),
    drawNote(`Ranked by the cosine of the embeddings, among ${scope}.`),
    html(
      "div",
      { id: "neighbours" },
      point.neighbours.map((each) => drawRow(each.point, each.score.toFixed(3))),
    ),
  ];
}

function drawNote(text) {
  return Boolean(text) && html("p", { class: "muted" }, text);
}

function drawRow(point, score) {
  const onclick = ({ detail: clicks }) => {
    update({ selected: point });
    reveal(point);
    // This button is gone now. For a user of the keyboard, the focus stays in the list.
    if (!clicks) byId("neighbours").firstChild.focus();
  };
  const [mark, unmark] = [() => hover(point), () => hover(null)];
  const marking = { onpointerenter: mark, onpointerleave: unmark };
  return html(
    "button",
    { type: "button", class: "row", onclick, ...marking },
    drawPicture(point),
    drawCaption(point),
    score && html("span", { class: "score" }, score),
  );
}
