// The large picture: the points over what the network, or one unit of it, says at each place.

import { CLASS_COLOURS, SIGNED, bytesOf, paint, ramp, signedKey } from "../shared/colours.js";
import { freshContext, html, onResize, put } from "../shared/dom.js";
import { same } from "../shared/setting.js";
import { isDrawing } from "./brush.js";
import { drawPoints, mark } from "./marks.js";
import { labelsFor, tableAxes } from "./table.js";

// Pale, so that the points stand out. The colour sets in quickly, so that the boundary shows as a white line.
const REGIONS = CLASS_COLOURS.map((colour) => ramp(colour, (lead) => 0.42 * Math.sqrt(lead)));
const TABLE_SPAN = 1.5 / 1.6; // the part of an axis that a column fills
const SPACING = 0.09; // between the points of one stroke
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

function messageFor({ points }, fromTable) {
  if (points.length) return "";
  return fromTable
    ? "This link was made with a table, and links carry none. Use a table, choose other points, or click to place some."
    : "Click or drag here to place points. Choose another mark below for the next class.";
}

export function plane(setting, brush) {
  const backdrop = html("canvas", { "aria-hidden": "true" });
  const canvas = html("canvas", { role: "img" });
  const message = html("p.message", { role: "status" });
  const [title, key] = [html("h2"), html("div.row.legend")];
  const axes = [html("div.axis.across"), html("div.axis.up")];
  const drawing = () => isDrawing(setting);
  let frame, unit, lastDab, tapping;
  let cursor = [0, 0];

  function paintBackdrop() {
    const { values, winners, leads } = frame.map;
    const classes = winners && bytesOf(winners);
    backdrop.classList.toggle("faint", Boolean(unit || values));
    if (unit) paint(backdrop, unit.bytes, unit.colours);
    else if (values) paint(backdrop, bytesOf(values), SIGNED);
    else paint(backdrop, bytesOf(leads), (at) => REGIONS[classes[at]]);
  }

  function label() {
    const named = tableAxes(setting);
    axes.forEach((axis, at) => {
      const [name, low, high] = named[at] ?? ["xy"[at], -frame.reach, frame.reach];
      const margin = named[at] ? ((high - low) * (1 - TABLE_SPAN)) / 2 : 0; // so that the labels are its extremes
      const ends = [low + margin, high - margin].map((end) => (Math.abs(end) < margin / 1e3 ? 0 : end));
      const [first, last] = labelsFor(setting, at, ends);
      put(axis, html("span", {}, first), html("b", {}, name), html("span", {}, last));
    });
    const names = named.length ? setting.get("names") : [];
    const [target, ...range] = named[2] ?? [null, -1, 1];
    put(
      key,
      frame.classes
        ? names.slice(0, frame.classes).map((name, at) => html("span.key", {}, mark(at), name))
        : [target && html("span.key", {}, target), signedKey(...labelsFor(setting, 2, range))],
      html("span.key", {}, mark(0, "#535e70"), "training"),
      html("span.key", {}, frame.classes ? mark(0, "#535e70", true) : mark(3, "#535e70"), "validation"),
    );
    title.textContent = unit?.name ?? (frame.classes ? "Decision boundary" : "Predicted value");
    canvas.ariaLabel = drawing()
      ? "Your points. Arrow keys move, and Enter uses the brush."
      : `${title.textContent}, and the points`;
  }

  function paintPoints() {
    if (!frame) return;
    const [context, size] = [freshContext(canvas), canvas.clientWidth];
    drawPoints(context, frame.points, { size, reach: frame.reach, radius: size / 105, regression: !frame.classes });
    if (canvas.matches(":focus-visible")) {
      const [x, y] = [cursor[0], -cursor[1]].map((at) => ((1 + at / frame.reach) * size) / 2);
      Object.assign(context, { strokeStyle: "#1c2430", lineWidth: 2 });
      context.strokeRect(x - 8, y - 8, 16, 16);
    }
  }

  function draw(next) {
    const moved = !(frame?.classes === next.classes && same(frame.points, next.points));
    frame = next;
    if (moved) paintPoints();
    paintBackdrop();
    label();
    const words = messageFor(frame, setting.get("from_table"));
    if (message.textContent !== words) message.textContent = words;
    if (drawing()) canvas.tabIndex = 0;
    else canvas.removeAttribute("tabindex");
  }

  function stroke(event, starts) {
    if (!(drawing() && frame)) return;
    const [x, y] = [event.offsetX, canvas.clientHeight - event.offsetY].map(
      (at) => ((2 * at) / canvas.clientWidth - 1) * frame.reach,
    );
    const fresh = starts || Math.hypot(x - lastDab[0], y - lastDab[1]) > SPACING;
    if (fresh && Math.max(Math.abs(x), Math.abs(y)) < frame.reach) brush.dab(...(lastDab = [x, y]), starts);
  }

  // A finger may be about to scroll. So it draws only with a finished tap, unless the user has chosen to swipe.
  canvas.onpointerdown = (event) => {
    [lastDab, tapping] = [null, event.pointerType !== "mouse" && !brush.drawsBySwipe()];
    if (!tapping && event.buttons === 1) stroke(event, true);
  };
  canvas.onpointermove = (event) => lastDab && event.buttons === 1 && stroke(event, false);
  canvas.onclick = (event) => {
    if (tapping) stroke(event, true);
    lastDab = null;
  };
  canvas.onfocus = canvas.onblur = paintPoints;
  canvas.onkeydown = (event) => {
    if (!drawing()) return;
    if (ARROWS[event.key])
      cursor = cursor.map((at, axis) => Math.max(-1.5, Math.min(at + 0.1 * ARROWS[event.key][axis], 1.5)));
    else if (["Enter", " "].includes(event.key)) brush.dab(...cursor, true);
    else return;
    event.preventDefault();
    paintPoints();
  };
  onResize(canvas, paintPoints);

  return {
    element: html(
      "div.plane",
      {},
      html("div.row.spread", {}, title, key),
      axes,
      html("div.square", {}, backdrop, canvas, message),
    ),
    draw,
    /** Shows one unit's { name, bytes, colours }, or with null the network's answer again. */
    showUnit(next) {
      if (!unit && !next) return;
      unit = next;
      draw(frame);
    },
  };
}
