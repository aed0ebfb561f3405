// Puts values on the page. A string only ever becomes a text node, so no name or reason can turn into markup.

export const byId = (id) => document.getElementById(id);

/** `kind` is a tag and its classes, as in "p.faint". Children that are null, undefined or false are left out. */
export function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...present(children));
  return node;
}

/** Leaves what is unchanged alone, so that a selection survives and a screen reader does not repeat itself. */
export function show(id, ...children) {
  const [old, fresh] = [byId(id), byId(id).cloneNode(false)];
  fresh.append(...present(children));
  if (!fresh.isEqualNode(old)) old.replaceChildren(...fresh.childNodes);
}

const present = (children) => children.filter((child) => child != null && child !== false);

export const UNKNOWN = "–";

const threeFigures = (value) => String(value >= 100 ? Math.round(value) : Number(value.toPrecision(3)));

function scaled(value, base, units) {
  if (!Number.isFinite(value)) return UNKNOWN;
  let power = 0;
  while (power + 1 < units.length && value >= base ** (power + 1)) power += 1;
  return threeFigures(value / base ** power) + units[power];
}

export const count = (value) => scaled(value, 1000, ["", "k", "M", "G", "T"]);
export const bytes = (value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
export const micros = (value) => scaled(value, 1000, [" µs", " ms", " s"]);
export const percent = (share) => scaled(100 * share, 1, [" %"]);
export const perSecond = (format) => (value) => (Number.isFinite(value) ? `${format(value)}/s` : UNKNOWN);

export function duration(ms) {
  const [size, unit] = [
    [864e5, "d"],
    [36e5, "h"],
    [6e4, "min"],
  ].find(([size]) => ms >= 2 * size) ?? [1e3, "s"];
  return `${Math.floor(ms / size)} ${unit}`;
}

export const date = (seconds) =>
  new Date(1000 * seconds).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });
