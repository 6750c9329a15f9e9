// The page of `mxinspect view`.

import { startAddress } from "./address.js";
import { fitScene, zoomBy } from "./camera.js";
import { startColours } from "./colours.js";
import { drawBlock, drawLayer } from "./details.js";
import { byId, setChildren, themeButton } from "./dom.js";
import { startGraph } from "./graph.js";
import { startKeyboard, ZOOM_STEP } from "./keyboard.js";
import { startSearch } from "./search.js";
import { listen, openOnly, state } from "./state.js";
import { drawSummary } from "./summary.js";
import { data, items } from "./tree.js";

function drawPanel() {
  const { item, output } = state;
  const draw = item?.children ? drawBlock : drawLayer;
  setChildren(byId("panel"), item ? draw(item, output) : drawSummary());
  byId("panel").scrollTop = 0;
}

const BUTTONS = {
  "open-all": () => openOnly(items.filter((item) => item.children)),
  "close-all": () => openOnly([]),
  "zoom-in": () => zoomBy(ZOOM_STEP),
  "zoom-out": () => zoomBy(1 / ZOOM_STEP),
  fit: fitScene,
};
for (const [id, action] of Object.entries(BUTTONS)) byId(id).addEventListener("click", action);
byId("title").textContent = data.title;
document.querySelector("header").append(themeButton());

startColours();
startGraph();
startSearch();
startKeyboard();
drawPanel();
listen("select", drawPanel);
startAddress();
