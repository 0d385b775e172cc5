// How a point is drawn: each class has a shape as well as a colour, and validation points are hollow.

import { CLASS_COLOURS, SIGNED } from "../shared/colours.js";
import { svg } from "../shared/dom.js";

const SHAPES = [
  "M-1 0a1 1 0 1 0 2 0a1 1 0 1 0-2 0",
  "M0-1.25L1.15.85H-1.15Z",
  "M-.9-.9H.9V.9H-.9Z",
  "M0-1.25L1.25 0L0 1.25L-1.25 0Z",
  "M0 1.25L1.15-.85H-1.15Z",
  "M-.45-1.2h.9v.75h.75v.9h-.75v.75h-.9v-.75h-.75v-.9h.75Z",
];
const PATHS = SHAPES.map((shape) => new Path2D(shape));

/** Draws points of [x, y, answer, held out] on a square canvas context, whose plane reaches so far each way. */
export function drawPoints(context, points, { size, reach, radius, regression, bare }) {
  const base = context.getTransform();
  for (const [x, y, answer, held] of points) {
    const level = Math.round(127.5 * (Math.max(-1, Math.min(answer, 1)) + 1));
    const colour = regression ? `rgb(${SIGNED[level]})` : CLASS_COLOURS[answer];
    const path = PATHS[regression ? (held ? 3 : 0) : answer];
    const hollow = held && !regression;
    context.translate(((1 + x / reach) * size) / 2, ((1 - y / reach) * size) / 2);
    context.scale(radius, radius);
    context.fillStyle = hollow ? "#fff" : colour;
    context.strokeStyle = hollow ? colour : regression ? "#1c2430" : "#fff";
    context.lineWidth = hollow ? 0.45 : 0.2;
    context.fill(path);
    if (!bare) context.stroke(path);
    context.setTransform(base);
  }
}

/** One mark, for a key. */
export function mark(shape, colour = CLASS_COLOURS[shape], hollow = false) {
  const path = svg("path", { d: SHAPES[shape], fill: hollow ? "#fff" : colour, stroke: colour, "stroke-width": 0.4 });
  return svg("svg", { class: "mark", viewBox: "-1.5 -1.5 3 3", "aria-hidden": "true" }, path);
}
