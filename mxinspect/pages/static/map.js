// The page of `mxinspect plot`.

import { byId, html, setChildren, themeButton } from "./dom.js";
import { startControls } from "./map-controls.js";
import { startLegend } from "./map-legend.js";
import { drawPanel } from "./map-panel.js";
import { startPlot } from "./map-plot.js";
import { data, formatInteger, isShown, points, state, update } from "./map-state.js";

function startSearch() {
  const field = byId("query");
  const readQuery = () => field.value.trim().toLowerCase();
  field.addEventListener("input", () => update({ query: readQuery(), selected: null }));
  field.addEventListener("keydown", (event) => {
    if (!["Enter", "ArrowDown"].includes(event.key) || event.isComposing) return;
    event.preventDefault();
    event.stopPropagation();
    update({ selected: null });
    const first = byId("matches")?.firstChild;
    if (event.key === "Enter") first?.click();
    else first?.focus();
  });
  addEventListener("statechange", () => {
    if (state.query !== readQuery()) field.value = state.query;
  });
}

function drawStatus() {
  const [drawn, shown] = [points.length, points.filter(isShown).length];
  const whole = drawn < data.total ? `, sampled from ${formatInteger(data.total)}` : "";
  const filtered = shown < drawn ? ` · ${formatInteger(shown)} shown` : "";
  setChildren(byId("status"), `${data.method} of ${formatInteger(drawn)} rows${whole}${filtered}`);
}

setChildren(byId("title"), data.file, " ", html("span", { class: "muted" }, data.layer));
byId("query").after(themeButton());
startPlot();
startLegend();
startSearch();
startControls();
addEventListener("statechange", drawPanel);
addEventListener("statechange", drawStatus);
update({});
