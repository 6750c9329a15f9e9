// Building elements. Strings always become text nodes, so no name is ever read as markup.

/** Return the data that was given to `render_page`. */
export function readData() {
  return JSON.parse(document.getElementById("data").textContent);
}

export function byId(id) {
  return document.getElementById(id);
}

/**
 * Create an HTML element. An attribute that is a function, such as `onclick`, becomes a listener,
 * and `style` is an object of CSS properties. Null, undefined and false are left out, also among
 * the children, which may be nested arrays.
 */
export function html(tag, attributes, ...children) {
  return fillElement(document.createElement(tag), attributes, children);
}

/** Create an SVG element, like `html`. */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return fillElement(element, attributes, children);
}

/** Replace an element's children, which are given as for `html`. */
export function setChildren(element, ...children) {
  element.replaceChildren();
  fillElement(element, {}, children);
}

/** Create a description list from pairs of a term and its content, skipping empty ones. */
export function factList(pairs) {
  const shown = pairs.filter(([, content]) => isPresent(content));
  const rows = shown.map(([term, content]) => [html("dt", {}, term), html("dd", {}, content)]);
  return html("dl", {}, rows);
}

/** Create a button that switches between light and dark. A page starts in the system's theme. */
export function themeButton() {
  const root = document.documentElement;
  const onclick = () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
    root.dispatchEvent(new Event("themechange", { bubbles: true }));
  };
  const title = "Switch between light and dark";
  return html("button", { id: "theme", type: "button", title, "aria-label": title, onclick }, "◐");
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}

function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") {
      element.addEventListener(name.slice(2), value);
    } else if (name === "style") {
      for (const property of Object.entries(value)) element.style.setProperty(...property);
    } else if (isPresent(value)) {
      element.setAttribute(name, value);
    }
  }
  for (const child of children.flat(Infinity).filter(isPresent)) element.append(child);
  return element;
}
