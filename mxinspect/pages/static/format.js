// Numbers and shapes as text.

export function formatShape(shape) {
  if (!shape) return "?";
  return shape.map((size) => (size < 0 ? "?" : size)).join("×") || "scalar";
}

export function formatCount(count) {
  return count === null ? "?" : count.toLocaleString("en");
}

/** Return a count in a few characters, such as 1.23M. */
export function abbreviateCount(count) {
  if (count === null) return "?";
  const rounded = Number(count.toPrecision(3));
  const power = Math.min(5, Math.floor(Math.log10(Math.max(rounded, 1)) / 3));
  return `${Number((rounded / 1000 ** power).toPrecision(3))}${["", ..."kMGTP"][power]}`;
}

export function formatShare(share) {
  return share > 0 && share < 0.001 ? "<0.1%" : `${Number((100 * share).toFixed(1))}%`;
}

export function countOf(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}
