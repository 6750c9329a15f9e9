// Small parts of the side panel.

import { viewport } from "./camera.js";
import { html } from "./dom.js";
import { select } from "./state.js";

export function section(heading, ...content) {
  return html("section", {}, html("h3", {}, heading), content);
}

/** Create a link that selects a block, or one output of a layer. */
export function linkTo(item, output = 0, text = item.outputs?.[output].name ?? item.name) {
  const onclick = () => {
    select(item, output);
    viewport.focus();
  };
  return html("button", { type: "button", class: "link", onclick }, breakName(text));
}

/** Let a long name continue on the next line after an underscore. */
export function breakName(name) {
  return name.split(/(?<=_)/).map((part) => [part, html("wbr")]);
}

export function note(text, kind = "muted") {
  return html("p", { class: kind }, text);
}

/** Create a button that copies the text that `getText` returns. */
export function copyButton(label, getText) {
  const onclick = async ({ currentTarget: button }) => {
    button.textContent = (await copyText(getText())) ? "Copied" : "Cannot copy";
    setTimeout(() => button.replaceChildren(label), 1500);
  };
  return html("button", { type: "button", class: "small", onclick }, label);
}

async function copyText(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Plain HTTP and some notebooks offer no clipboard, but allow the older way.
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    const isCopied = document.execCommand("copy");
    document.removeEventListener("copy", fill);
    return isCopied;
  }
}
