// Training a run, with its progress, a way to cancel, and where to go from there.

import { ask, reportAddress } from "../shared/api.js";
import { chart } from "../shared/chart.js";
import { button, html, put } from "../shared/dom.js";
import { figure } from "../shared/format.js";

function outcome(run) {
  return [
    html("output", {}, run.score),
    html(
      "p",
      {},
      run.score !== "Untested" && "Measured on rows that were kept out of training. ",
      run.context.map((line) => `${line}. `),
    ),
    html("p.hint", {}, `Saved as the run ${run.name}-${run.id}: ${run.outline}.`),
    html(
      "div.row",
      {},
      html("a.button.primary", { href: `#runs?run=${run.id}` }, "Try it"),
      html("a.button", { href: reportAddress(run), target: "_blank" }, "Open the report"),
    ),
  ];
}

/** `request()` gives what to train. */
export function trainer(request) {
  const start = button("Train", train, { class: "primary", disabled: true });
  const cancel = button("Cancel", () => controller.abort(), { hidden: true });
  const [bar, words] = [html("progress", { hidden: true, "aria-label": "Training" }), html("span.hint")];
  const result = html("div.outcome", { role: "status" });
  const curve = chart("Training loss");
  let controller;

  function showBusy(busy) {
    const [from, to] = busy ? [start, cancel] : [cancel, start];
    const focused = document.activeElement === from;
    from.hidden = true;
    to.hidden = false;
    bar.hidden = !busy;
    if (focused) to.focus();
    words.textContent = busy ? "Getting ready…" : "";
  }

  async function train() {
    let losses = [];
    const onProgress = ({ pass, epoch, epochs, loss }) => {
      losses = [...losses.filter(([earlier]) => earlier < epoch), [epoch, loss]];
      Object.assign(bar, { max: epochs, value: epoch });
      words.textContent = `${pass > 1 ? `Pass ${pass}, epoch` : "Epoch"} ${epoch} of ${epochs}, loss ${figure(loss, 3)}`;
      curve.element.hidden = false;
      curve.draw([losses], epochs);
    };
    forget();
    controller = new AbortController();
    bar.removeAttribute("value");
    showBusy(true);
    try {
      const run = await ask("data/train", request(), { signal: controller.signal, onProgress });
      curve.element.hidden = false;
      curve.draw([run.loss.map((loss, at) => [at + 1, loss])]);
      put(result, outcome(run));
    } catch (error) {
      put(result, error.name === "AbortError" ? html("p", {}, "Cancelled.") : html("p.notice", {}, error.message));
    }
    showBusy(false);
  }

  function forget() {
    put(result);
    curve.element.hidden = true;
  }

  forget();
  const element = html("div.trainer", {}, html("div.row", {}, start, cancel, bar, words), result, curve.element);
  return { element, forget, allow: (ready) => (start.disabled = !ready) };
}
