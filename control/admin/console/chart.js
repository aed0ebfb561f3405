// A line chart of the recent intervals, with a legend that gives the latest values as text.

import { WINDOW_MS } from "./history.js";
import { byId, duration, element, show } from "./text.js";

/** The drawing is stretched to its box, so these are percent. */
const SIZE = 100;
/** Until there is more to show, the chart spans this much, so that a page that was just opened is not nearly blank. */
const MIN_SPAN_MS = 30_000;

export class Chart {
  #id;
  #format;
  #base;

  /** It goes at the end of the card `id`. `base` is the step from one of `format`'s units to the next. */
  constructor(id, format, base = 1000) {
    [this.#id, this.#format, this.#base] = [id, format, base];
    const part = (kind, name) => Object.assign(element(kind), { id: `${id}-${name}` });
    const plot = part("div.plot", "plot");
    plot.ariaHidden = "true";
    byId(id).append(part("dl.legend", "legend"), plot);
  }

  /** `series` maps each name to a function that finds its value in an interval. */
  draw(history, now, series) {
    const { intervals, current } = history;
    const values = Object.values(series).flatMap((pick) => intervals.map(pick).filter(Number.isFinite));
    const top = roundUp(Math.max(2, ...values), this.#base);
    const span = Math.min(
      WINDOW_MS,
      MIN_SPAN_MS * Math.max(1, Math.ceil((now - (intervals[0]?.to ?? now)) / MIN_SPAN_MS)),
    );
    const place = (at, value) =>
      `${(SIZE * (1 - (now - at) / span)).toFixed(2)} ${(SIZE * (1 - value / top)).toFixed(2)}`;

    const drawing = shape("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none" });
    drawing.append(shape("path", { class: "grid", d: `M0 0H${SIZE}M0 ${SIZE / 2}H${SIZE}M0 ${SIZE}H${SIZE}` }));
    const legend = Object.entries(series).map(([name, pick], index) => {
      drawing.append(shape("path", { class: `series-${index}`, d: path(intervals, pick, place) }));
      return element(`div.series-${index}`, element("dt", name), element("dd", this.#format(current && pick(current))));
    });
    const labels = (kind, ...texts) => element(kind, ...texts.map((text) => element("span", text)));
    const scale = labels("div.scale", ...(values.length ? [this.#format(top), this.#format(top / 2), "0"] : []));
    const idle = values.length === 0 && element("p.idle", "Nothing measured");
    show(`${this.#id}-legend`, ...legend);
    show(`${this.#id}-plot`, scale, drawing, idle, labels("div.times", `${duration(span)} ago`, "now"));
  }
}

/** The line breaks wherever a value is missing. A lone value is a line of no length, which its round caps make a dot. */
function path(intervals, pick, place) {
  let end = null;
  const steps = intervals
    .filter((interval) => Number.isFinite(pick(interval)))
    .map((interval) => {
      const [joins, point] = [interval.from === end, place(interval.to, pick(interval))];
      end = interval.to;
      return joins ? `L${point}` : `M${point}h0`;
    });
  return steps.join("");
}

/** To a number whose half is round as well. */
function roundUp(value, base) {
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  const steps = [1, 10, 100].flatMap((decade) => [1, 2, 3, 4, 6, 8].map((step) => step * decade));
  return unit * (steps.find((step) => step * unit >= value) ?? base);
}

function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}
