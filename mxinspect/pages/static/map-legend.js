// The list of classes, which filters the map.

import { byId, html, setChildren } from "./dom.js";
import { drawLabel } from "./map-rows.js";
import { classes, formatInteger, state, update } from "./map-state.js";

const MOST_WITHOUT_SEARCH = 20;

export function startLegend() {
  const buttons = new Map(classes.map((group) => [group, drawEntry(group)]));
  const [field, showAll] = [byId("class-query"), byId("show-all")];
  setChildren(byId("classes"), [...buttons.values()]);
  byId("legend").hidden = !classes.length;
  field.hidden = classes.length <= MOST_WITHOUT_SEARCH;

  field.addEventListener("input", () => {
    const text = field.value.trim().toLowerCase();
    for (const [{ name }, button] of buttons) button.hidden = !name.toLowerCase().includes(text);
  });
  showAll.addEventListener("click", () => update({ chosen: new Set() }));
  addEventListener("statechange", () => {
    showAll.hidden = !state.chosen.size;
    for (const [group, button] of buttons) button.ariaPressed = state.chosen.has(group);
  });
}

function drawEntry(group) {
  const onclick = () => {
    const chosen = new Set(state.chosen);
    if (!chosen.delete(group)) chosen.add(group);
    update({ chosen });
  };
  const count = html("span", { class: "count muted" }, formatInteger(group.count));
  return html("button", { type: "button", onclick }, drawLabel(group), count);
}
