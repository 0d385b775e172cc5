// A run's test score, beside what an answer that ignores the inputs gets.

import { html } from "./dom.js";

/** `run` is the server's summary of one. */
export function scoreCard({ score, comparison, context }) {
  const bar = ({ label, text, length }) => [
    html("span", {}, label),
    html("b", {}, text),
    html("i", { style: { "--length": length } }),
  ];
  return html(
    "div.score-card",
    {},
    html("output", {}, score),
    comparison && [
      html("p.hint", {}, `${comparison.measure}. Measured on rows that were kept out of training.`),
      html("div.baseline", {}, comparison.bars.map(bar)),
    ],
    context.map((line) => html("p.hint", {}, `${line}.`)),
  );
}
