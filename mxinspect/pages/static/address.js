// Keeping the selected layer in the address, as in model.html#fc7_output.

import { listen, select, state } from "./state.js";
import { findOutput } from "./tree.js";

/** A page inside a notebook has no address of its own. */
export const hasAddress = location.protocol !== "about:";

export function startAddress() {
  if (!hasAddress) return;
  addEventListener("hashchange", followAddress);
  listen("select", () => {
    const name = state.item?.outputs?.[state.output].name.toWellFormed();
    const fragment = name ? `#${encodeURIComponent(name)}` : "";
    history.replaceState(null, "", location.href.split("#")[0] + fragment);
  });
  if (location.hash) followAddress();
}

function followAddress() {
  let name = location.hash.slice(1);
  try {
    name = decodeURIComponent(name);
  } catch {
    // Someone typed a name that has a % in it.
  }
  const found = name && findOutput(name);
  select(found ? found.item : null, found?.output);
}
