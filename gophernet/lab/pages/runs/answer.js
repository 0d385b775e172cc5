// A run's answer: the prediction, each class's probability, and the picture that the network saw.

import { INK, bytesOf, paint } from "../shared/colours.js";
import { html } from "../shared/dom.js";
import { percent } from "../shared/format.js";

/** Each of `rows` is a label, a fraction, and what to write if not that as a percentage. */
export function bars(rows, isChosen = () => false) {
  const row = ([label, fraction, text = percent(fraction)]) =>
    html(
      isChosen(label) ? "div.chosen" : "div",
      {},
      html("span", {}, label),
      html("i", { style: { "--fraction": fraction } }),
      html("span", {}, text),
    );
  return html("div.bars", {}, rows.map(row));
}

function pictureOf({ pixels, width, rgb }) {
  const canvas = html("canvas", { role: "img", "aria-label": "What the network sees" });
  const bytes = bytesOf(pixels);
  if (!rgb) return paint(canvas, bytes, INK, width);
  return paint(canvas, new Uint8Array(bytes.length / 3), (at) => [bytes.subarray(3 * at, 3 * at + 3)], width);
}

export function answerOf(run, { answers, notes, seen }) {
  const guesses = answers.map((answer) => answer.prediction);
  // Several characters in one picture get a bar each, for their best guess.
  const probabilities =
    answers.length > 1
      ? answers.flatMap((x) => x.probabilities.filter(([label]) => label === x.prediction))
      : answers[0].probabilities;
  const image = seen && pictureOf(seen);
  return [
    html(
      "div.verdict",
      {},
      seen && html("figure", {}, html("figcaption.hint", {}, "The network sees"), image),
      html(
        "div",
        {},
        html("p.hint", {}, seen ? "and answers" : `Predicted ${run.target}`),
        html("output", {}, guesses.join(" ")),
        notes.map((note) => html("p.hint", {}, `Note: ${note}`)),
      ),
    ),
    probabilities.length > 0 && bars(probabilities, (label) => guesses.includes(label)),
  ];
}
