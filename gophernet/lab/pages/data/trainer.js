// Training a run, with its progress, a way to cancel, and where to go from there.

import { ask, reportAddress } from "../shared/api.js";
import { chart } from "../shared/chart.js";
import { button, html, put } from "../shared/dom.js";
import { figure } from "../shared/format.js";
import { Result } from "../shared/result.js";
import { scoreCard } from "../shared/score.js";
import { same } from "../shared/setting.js";

function outcome(run) {
  return [
    scoreCard(run),
    html("p.hint", {}, html("b", {}, run.title), ` is saved as the run ${run.name}-${run.id}: ${run.outline}.`),
    html(
      "div.row",
      {},
      html("a.button.primary", { href: `#runs?run=${run.id}` }, "Try it"),
      html("a.button", { href: reportAddress(run), target: "_blank" }, "Open the report"),
    ),
  ];
}

function inWords({ ensemble, part, epoch, epochs, loss }) {
  if (ensemble) return `Training an ensemble, pass ${part}: epoch ${epoch} of at most ${epochs}`;
  return `${part > 1 ? "Again, for a further score: epoch" : "Epoch"} ${epoch} of ${epochs}, loss ${figure(loss, 3)}`;
}

/** `request()` gives what to train. */
export function trainer(setting, notice, request) {
  // Cancel stands beside Train, not in its place, where the second half of a double click would land.
  const start = button("Train", (click) => click.detail < 2 && !training && train(), { class: "primary" });
  const cancel = button("Cancel", stop);
  const [bar, words] = [html("progress", { "aria-label": "Training" }), html("p.hint")];
  const [remark, shown] = [html("div", { role: "status" }), html("div.outcome", { role: "status" })];
  const curve = chart("Training loss");
  const result = new Result(setting, request).shownIn(shown);
  let training = null; // { asked, ticket, progress, stopping }
  let hasCurve = false;

  function show() {
    const isCurrent = training ? same(training.asked, request()) : Boolean(result.value);
    if (!training && document.activeElement === cancel) start.focus();
    start.ariaDisabled = String(Boolean(training)); // unlike `disabled`, it keeps the keyboard's place
    cancel.hidden = bar.hidden = words.hidden = !training;
    curve.element.hidden = !(hasCurve && isCurrent);
    if (!training) return;
    const doing = training.stopping ? "Stopping…" : training.progress ? inWords(training.progress) : "Getting ready…";
    words.textContent = isCurrent ? doing : `Still training the earlier setting. ${doing}`;
  }

  /** Only the server knows whether it is too late, so the training's own answer is still awaited. */
  function stop() {
    const stopped = Object.assign(training, { stopping: true });
    put(remark);
    show();
    ask("data/cancel", { ticket: stopped.ticket }).catch((error) => {
      stopped.stopping = false;
      if (stopped === training) put(remark, html("p.notice", {}, "It could not be cancelled. ", error.message));
    });
  }

  async function train() {
    const losses = [];
    const onProgress = (progress) => {
      training.progress = progress;
      Object.assign(bar, { max: progress.epochs, value: progress.epoch });
      // The loss of one part of an ensemble says little about the whole.
      hasCurve = !progress.ensemble;
      if (hasCurve && progress.part === 1) losses.push([progress.epoch, progress.loss]);
      show();
      curve.draw([losses], progress.epochs);
    };
    notice.clear();
    const ticket = crypto.randomUUID();
    training = { asked: request(), ticket };
    hasCurve = false;
    for (const element of [remark, shown]) put(element);
    bar.removeAttribute("value");
    show();
    let run;
    try {
      run = await result.from((asked) => ask("data/train", { ...asked, ticket }, { onProgress }));
      put(shown, run && outcome(run));
      put(remark);
      if (training.stopping) {
        put(remark, run ? "Too late to cancel: training had ended, and the run is saved." : "Cancelled. Nothing was saved.");
      }
    } catch (error) {
      const { asked } = training;
      const whose = same(asked, request()) ? "" : "With the earlier setting: ";
      if (error.status) notice.show(error, () => (same(asked, request()) ? train() : notice.clear()));
      else put(remark, html("p.notice", {}, whose, error.message));
    }
    [training, hasCurve] = [null, Boolean(run?.loss)];
    show();
    if (hasCurve) curve.draw([run.loss.map((loss, at) => [at + 1, loss])]);
  }

  setting.watch(() => {
    put(remark);
    show();
  });
  show();
  const buttons = html("div.row", {}, start, cancel, bar);
  const element = html("div.trainer", {}, buttons, words, remark, shown, curve.element);
  return { element, allow: (ready) => (start.disabled = !ready) };
}
