// A line chart of the last few minutes, drawn at its real size so that text is never stretched.

import { card, el, show } from "./elements.js";

export const SPAN_MS = 300_000;
const SHORTEST_SPAN_MS = 60_000;
/** Samples further apart than this are not joined. */
const GAP_MS = 5000;
const MARGIN = { left: 68, right: 6, top: 8, bottom: 20 };

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** The first round number that is not below `value`, and whose half is round too. */
function ceiling(value, base) {
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  return unit * [1, 2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600, base].find((step) => step * unit >= value);
}

/** `series` has a function for each name, which gives a sample's value or null. */
export function chart(title, series, format, { least, base = 1000 }) {
  const plot = svg("svg", { class: "chart", role: "img", "aria-label": title });
  const legend = el("div", { className: "legend" });
  function draw(samples) {
    const [width, height, now] = [plot.clientWidth, plot.clientHeight, samples.at(-1)?.time ?? 0];
    const span = now - (samples[0]?.time ?? now) > SHORTEST_SPAN_MS ? SPAN_MS : SHORTEST_SPAN_MS;
    const lines = Object.values(series).map((value) => samples.map((sample) => [sample.time, value(sample)]));
    const top = ceiling(Math.max(least, ...lines.flat().map(([, value]) => value ?? 0)), base);
    const x = (time) => width - MARGIN.right - ((now - time) / span) * (width - MARGIN.left - MARGIN.right);
    const y = (value) => height - MARGIN.bottom - (value / top) * (height - MARGIN.top - MARGIN.bottom);
    const grid = [0, top / 2, top].flatMap((value) => [
      svg("line", { x1: MARGIN.left, x2: x(now), y1: y(value), y2: y(value) }),
      svg("text", { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, value ? format(value) : "0"),
    ]);
    const times = [[now - span, "start", `${span / 60_000} min ago`], [now, "end", "now"]].map(
      ([time, anchor, words]) => svg("text", { x: x(time), y: height - 4, "text-anchor": anchor }, words),
    );
    const paths = lines.map((points, index) => {
      const steps = points.map(([time, value], at) => {
        const isJoined = points[at - 1]?.[1] != null && time - points[at - 1][0] < GAP_MS;
        return value == null ? "" : `${isJoined ? "L" : "M"}${x(time).toFixed(1)} ${y(value).toFixed(1)}h0`;
      });
      return svg("path", { class: `series-${index}`, d: steps.join("") });
    });
    plot.replaceChildren(...grid, ...times, ...paths.reverse());
    show(legend, Object.keys(series).map((name, index) => {
      const latest = lines[index].at(-1)?.[1];
      return el("span", { className: `series-${index}` }, `${name} `, el("b", {}, latest == null ? "–" : format(latest)));
    }));
  }
  return { element: card(title, plot, legend), draw };
}
