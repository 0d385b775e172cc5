// A line chart over epochs.

import { html, onResize, put, svg } from "./dom.js";
import { figure, rangeLabels } from "./format.js";

const MARGIN = { left: 44, right: 14, top: 8, bottom: 22 };
/** The first and the second line differ in their dashes as well as their colour. */
export const LINES = [{ stroke: "#2b6cb8" }, { stroke: "#c75b00", "stroke-dasharray": "6 4" }];

export function lineKey(at, label) {
  const sample = svg("svg", { width: 22, height: 8 }, svg("path", { d: "M0 4H22", "stroke-width": 2.5, ...LINES[at] }));
  return html("span.key", {}, sample, label);
}

/** Round numbers from 0 up to `top`, and about `count` of them. */
function ticksTo(top, count, smallest = 0) {
  const size = 10 ** Math.floor(Math.log10(top / count));
  const step = Math.max([1, 2, 5, 10].find((factor) => factor * size >= top / count) * size, smallest);
  return Array.from({ length: Math.floor(top / step + 1e-9) + 1 }, (_, at) => at * step);
}

function verticalAxis(values, { top, logarithmic }) {
  if (!logarithmic) {
    const high = top ?? (Math.max(0, ...values) * 1.05 || 1);
    return { fraction: (y) => y / high, ticks: top ? [0, top / 2, top] : ticksTo(high, 4) };
  }
  const powers = values.length ? values.map((y) => Math.log10(Math.max(y, 1e-6))) : [0];
  const low = Math.floor(Math.min(...powers));
  const range = Math.max(Math.ceil(Math.max(...powers)) - low, 1);
  const ticks = ticksTo(range, 4, 1).map((power) => 10 ** (low + power));
  return { fraction: (y) => (Math.log10(Math.max(y, 1e-6)) - low) / range, ticks };
}

/** `options` may have the axis's `top`, `logarithmic`, a `format` for its numbers, and a `unit` other than epoch. */
export function chart(title, options = {}) {
  const { format, unit = "epoch" } = options;
  const picture = svg("svg", { role: "img" });
  const element = html("figure.chart", {}, html("figcaption", {}, title), html("div", {}, picture));
  let redraw = () => {};
  onResize(element, () => redraw());

  /** Each line is a list of [epoch, value]. */
  function draw(given, lastEpoch) {
    redraw = () => draw(given, lastEpoch);
    const lines = given.map((line) => line.filter(([, y]) => Number.isFinite(y)));
    const { clientWidth: width, clientHeight: height } = picture.parentElement;
    if (!width) return;
    const end = Math.max(lastEpoch ?? 1, ...lines.flat().map(([x]) => x));
    const axis = verticalAxis(
      lines.flat().map(([, y]) => y),
      options,
    );
    const labels = format ? axis.ticks.map((y) => format(y)) : rangeLabels(axis.ticks, 2);
    const across = (x) => MARGIN.left + (x / end) * (width - MARGIN.left - MARGIN.right);
    const up = (y) => height - MARGIN.bottom - axis.fraction(y) * (height - MARGIN.top - MARGIN.bottom);
    put(
      picture,
      axis.ticks.map((y, at) => [
        svg("path", { class: "rule", d: `M${MARGIN.left} ${up(y)}H${width - MARGIN.right}` }),
        svg("text", { x: MARGIN.left - 6, y: up(y) + 4, "text-anchor": "end" }, labels[at]),
      ]),
      ticksTo(end, width / 70, 1).map((x) =>
        svg(
          "text",
          { x: across(x), y: height - 5, "text-anchor": x ? "middle" : "end", dx: x ? 0 : 4 },
          x ? String(x) : `${unit} 0`,
        ),
      ),
      lines.map(
        (line, at) =>
          line.length > 0 && [
            svg("polyline", {
              class: "line",
              points: line.map(([x, y]) => [across(x), up(y)]).join(" "),
              ...LINES[at],
            }),
            svg("circle", { cx: across(line.at(-1)[0]), cy: up(line.at(-1)[1]), r: 3, fill: LINES[at].stroke }),
          ],
      ),
    );
    const endings = lines.filter((line) => line.length).map((line) => (format ?? figure)(line.at(-1)[1]));
    picture.setAttribute("aria-label", `A chart by ${unit}, which ends at ${endings.join(" and ") || "nothing yet"}`);
  }
  return { element, draw };
}
