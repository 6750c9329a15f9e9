// The part of the panel that offers the command and the Python for a cut.

import { html } from "./dom.js";
import { data } from "./tree.js";
import { copyButton, note, section } from "./widgets.js";

export function drawExtract(end) {
  const start = data.starts[end.start];
  const refusal = end.refusal ?? start.refusal;
  if (refusal) return section("No command for this layer", note(refusal, "refusal"));
  const python = `${[start.python, end.python, ...start.keywords].join(", ")})`;
  return section(
    "Extract this layer",
    start.betterFlags &&
      note(`The preprocessing seems wrong. ${start.betterFlags} fits much better.`, "warning"),
    start.command && end.command
      ? drawSnippet("command", "Shell", `${start.command} ${end.command}`)
      : note("A name has control characters, which are not safe to paste into a shell."),
    drawSnippet("python", "Python", python),
    [...start.notes, ...end.notes].map((text) => note(text)),
  );
}

function drawSnippet(id, language, text) {
  const copy = copyButton("Copy", () => text);
  const caption = html("div", { class: "row" }, html("span", { class: "muted" }, language), copy);
  return html("div", { id, class: "snippet" }, caption, html("pre", {}, text));
}
