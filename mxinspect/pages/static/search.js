// Searching the layers by name or operator.

import { viewport } from "./camera.js";
import { byId, html, setChildren } from "./dom.js";
import { countOf } from "./format.js";
import { announce, select, state } from "./state.js";
import { layers } from "./tree.js";

const MOST_RESULTS = 200;

export function startSearch() {
  const [query, results] = [byId("query"), byId("results")];
  let options = [];
  let active = 0;

  function showResults(isShown) {
    results.hidden = !isShown;
    query.setAttribute("aria-expanded", isShown);
  }

  function activate(index) {
    options[active]?.setAttribute("aria-selected", false);
    active = Math.max(0, Math.min(options.length - 1, index));
    options[active]?.setAttribute("aria-selected", true);
    options[active]?.scrollIntoView({ block: "nearest" });
    query.setAttribute("aria-activedescendant", options[active]?.id ?? "");
  }

  function update() {
    const text = query.value.trim().toLowerCase();
    state.matches = text ? findMatches(text) : [];
    options = state.matches.slice(0, MOST_RESULTS).map((layer) => drawResult(layer, text));
    const count = countOf(state.matches.length, "layer");
    const status = options.length < state.matches.length ? `The first of ${count}` : count;
    setChildren(results, html("p", { class: "muted" }, status), options);
    showResults(Boolean(text));
    activate(0);
    announce("mark");
  }

  const actions = {
    ArrowDown: () => activate(active + 1),
    ArrowUp: () => activate(active - 1),
    Enter: () => options[active]?.click(),
    Escape: () => {
      query.value = "";
      update();
      viewport.focus();
    },
  };
  query.addEventListener("keydown", (event) => {
    if (!actions[event.key] || event.isComposing) return;
    event.preventDefault();
    actions[event.key]();
  });
  query.addEventListener("input", update);
  query.addEventListener("focus", update);
  query.addEventListener("blur", () => showResults(false));
  // Keep the focus in the field, or the list would close before a click on it ends.
  results.addEventListener("mousedown", (event) => event.preventDefault());
}

/** Return the layers that have every word in their names or operator, exact matches first. */
function findMatches(text) {
  const listNames = (layer) => [layer, ...layer.outputs].map(({ name }) => name.toLowerCase());
  const rate = (layer) => (listNames(layer).includes(text) ? 2 : layer.op.toLowerCase() === text);
  const found = layers.filter((layer) => {
    const searched = [...listNames(layer), layer.summary.toLowerCase()].join(" ");
    return text.split(/\s+/).every((word) => searched.includes(word));
  });
  return found.sort((a, b) => rate(b) - rate(a));
}

function drawResult(layer, text) {
  const onclick = () => {
    const output = layer.outputs.findIndex(({ name }) => name.toLowerCase() === text);
    select(layer, Math.max(0, output));
    viewport.focus();
  };
  return html(
    "div",
    { id: `result-${layer.id}`, role: "option", onclick },
    html("span", {}, layer.name),
    html("span", { class: "muted" }, layer.summary),
  );
}
