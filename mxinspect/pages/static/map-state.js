// The points and classes of the map, and what the user has chosen among them.

import { readData } from "./dom.js";

const PALETTE = "3f7fdb f08c2e 3fa45b dd4b4b 9467d6 9c6b4e e377c2 b5b52a 22b5c9 1d7874".split(" ");
const GOLDEN_ANGLE = 137.508;

export const data = readData();
export const { points } = data;

const unlabelled = { name: "No label", colour: "var(--line)", count: 0 };
/** The entries of the legend. There are none if no row has a label. */
export const classes = data.classes.map((name, i) => ({ name, colour: chooseColour(i), count: 0 }));
for (const point of points) {
  point.group = classes[point.classIndex] ?? unlabelled;
  point.group.count += 1;
  point.neighbours = point.neighbours.map(([row, score]) => ({ point: points[row], score }));
}
if (!classes.length) unlabelled.colour = chooseColour(0);
else if (unlabelled.count) classes.push(unlabelled);

export const state = {
  /** The classes to show. If it is empty, all are shown. */
  chosen: new Set(),
  /** The text to search for in the ids, in lower case. */
  query: "",
  selected: null,
};

/** Change the state, and tell the parts of the page with a `statechange` event. */
export function update(changes) {
  Object.assign(state, changes);
  dispatchEvent(new Event("statechange"));
}

/** Tell whether a point passes both the legend's filter and the search. */
export function isShown(point) {
  const isChosen = !state.chosen.size || state.chosen.has(point.group);
  return isChosen && (!state.query || point.id.toLowerCase().includes(state.query));
}

export function formatCount(count, singular, plural = `${singular}s`) {
  return `${formatInteger(count)} ${count === 1 ? singular : plural}`;
}

export function formatInteger(count) {
  return count.toLocaleString("en");
}

function chooseColour(index) {
  if (data.classes.length <= PALETTE.length) return `#${PALETTE[index]}`;
  return `oklch(${[0.6, 0.76, 0.68][index % 3]} 0.15 ${(255 + index * GOLDEN_ANGLE) % 360})`;
}
