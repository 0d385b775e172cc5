// Your photos: name classes, give each some photos, train, and try the result.

import { ask, latest, reportAddress } from "../shared/api.js";
import { textBox } from "../shared/controls.js";
import { button, html, panel, put } from "../shared/dom.js";
import { count, percent } from "../shared/format.js";
import { heading } from "../shared/heading.js";
import { Notice } from "../shared/notice.js";
import { Album, MAX_CLASSES } from "./album.js";
import { Camera } from "./camera.js";
import { card } from "./card.js";
import { runLink, savedRuns } from "./saved.js";
import { trial } from "./trial.js";

export const TITLE = "Your photos";
export const SHORT_TITLE = "Photos";
export const DEFAULTS = { name: "photos" };
export const album = new Album();
const PHOTOS_A_REQUEST = 8;

function outcome(run) {
  const right = Math.round((run.accuracy * run.photos) / 100);
  const score =
    run.accuracy === null
      ? [
          html("output", {}, `Trained on ${count(run.photos, "photo")}`),
          "There is no honest score yet: photos from one recording or burst are near copies, and cannot test each other. " +
            "For a score, open the camera in each class once more, in another place or pose, or drop in more photos.",
        ]
      : [
          html("output", {}, `${right} of ${count(run.photos, "photo")} right`),
          "Each was judged by a model that had not seen it, nor any other from its recording or burst. " +
            `Always answering the commonest class gets ${percent(run.baseline / 100, 0)}. ` +
            "Expect less in another place or light.",
        ];
  return [
    score[0],
    html("p.hint", {}, score[1]),
    html(
      "p",
      {},
      "Saved as ",
      runLink(run),
      run.accuracy !== null && [". ", html("a", { href: reportAddress(run), target: "_blank" }, "Open the report")],
      ".",
    ),
  ];
}

export function build(setting) {
  const [notice, storageNotice] = [new Notice(setting), new Notice(setting)];
  const camera = new Camera(render);
  const [list, undoBar] = [html("div.classes"), html("div.undo", { role: "status" })];
  const [consent, words, result] = [html("div.consent"), html("p.hint"), html("div.trained", { role: "status" })];
  const start = button("Train", train, { class: "primary" });
  const addClass = button("Add a class", () => {
    album.addClass();
    list.lastChild.querySelector("input").select();
  });
  const removeAll = button("Remove all photos", () => album.remove("all photos", album.photos));
  const undo = button("Undo", () => album.undo());
  // What was removed for good must not come back for the next person at this computer.
  const dismiss = button("×", () => ((album.removals = []), render()), { "aria-label": "Dismiss" });
  const cancel = button("Cancel", () => training.abort());
  const saved = savedRuns(album, notice);
  const trying = trial(() => album.get("trained").run.id, camera, setting);
  const [cards, prepared] = [new Map(), new Set()];
  let [model, download, progress, shownResult, shownRemoval, training] = [null, false, null, null, null, null];

  /** What a run was trained on. It is stored with the run, so that a reload cannot make an old score look current. */
  function signature() {
    return JSON.stringify([album.classes, album.photos.map(({ id }) => id)]);
  }

  const isStale = () => Boolean(album.get("trained")) && album.get("trained").signature !== signature();
  const unprepared = () => album.photos.filter(({ id }) => !prepared.has(id));

  // Each photo's features are computed as it arrives, so that little is left for Train.
  let isPreparing = false;
  const prepare = latest(notice, async () => {
    const agreed = download;
    isPreparing = true;
    try {
      do {
        const photos = model?.ready ? unprepared().slice(0, PHOTOS_A_REQUEST) : [];
        for (const { id } of photos) prepared.add(id); // if this fails, training computes them
        model = await ask("photos/prepare", { pictures: photos.map(({ picture }) => picture), download: agreed });
        render();
      } while (model.ready && progress === null && unprepared().length);
    } finally {
      if (agreed) download = false;
      render();
      isPreparing = false;
    }
  });

  async function train() {
    const classes = album.classes.map(({ id, name }) => ({ name, bursts: album.burstsOf(id) }));
    const trainedOn = signature();
    const show = (text) => ((progress = text), render());
    const onProgress = ({ done, photos }) => show(done < photos ? `Photo ${done} of ${photos}…` : "Training…");
    notice.clear();
    show("Training…");
    const { signal } = (training = new AbortController());
    try {
      const run = await ask("photos/train", { name: setting.get("name"), classes }, { onProgress, signal });
      album.put({ id: "trained", run, signature: trainedOn });
      trying.restart();
    } catch (error) {
      if (!signal.aborted) notice.show(error, train);
    }
    show(null);
  }

  function whatIsMissing() {
    if (!model || download) return download ? `Downloading ${model.megabytes} MB…` : "Loading the pretrained model…";
    if (album.classes.length < 2) return "It takes two classes to train.";
    const empty = album.classes.find(({ id }) => album.photosOf(id).length === 0);
    return empty ? `Add photos to “${empty.name}”. About ten for each class is a good start.` : null;
  }

  const agree = button("Download it", () => {
    download = true;
    prepare();
    render();
  });

  function renderClasses() {
    const classes = album.classes;
    for (const [id, { element }] of cards) if (!album.get(id) && cards.delete(id)) element.remove();
    classes.forEach(({ id }, at) => {
      if (!cards.has(id)) {
        cards.set(id, card(id, album, camera, setting));
        list.insertBefore(cards.get(id).element, list.children[at] ?? null);
      }
      cards.get(id).update();
    });
    if (camera.place?.isConnected === false) camera.stop();
    addClass.disabled = classes.length >= MAX_CLASSES;
    removeAll.disabled = album.photos.length === 0;
    if (shownRemoval === album.removals.at(-1)) return;
    shownRemoval = album.removals.at(-1);
    put(undoBar, shownRemoval && [html("span", {}, `Removed ${shownRemoval.what}.`), undo, dismiss]);
  }

  function render() {
    renderClasses();
    consent.hidden = model?.ready !== false || download;
    if (!consent.hidden && !consent.firstChild) {
      const question =
        `Training needs the pretrained model ${model.model}. It is downloaded once from Hugging Face ` +
        `(${model.megabytes} MB). Your photos stay on this machine.`;
      put(consent, html("p", {}, question), agree);
    }
    const trained = album.get("trained");
    const stale = result.classList.toggle("stale", isStale());
    const obstacle = progress ?? whatIsMissing();
    words.textContent = obstacle ?? (stale ? "Train again: the answers below are from before your changes." : "");
    start.disabled = !model?.ready || obstacle !== null;
    cancel.hidden = !progress?.startsWith("Photo"); // after the last photo, it is too late
    trying.render(Boolean(trained), stale);
    if (trained !== shownResult) {
      put(result, (shownResult = trained) && outcome(trained.run));
      saved.refresh();
    }
    if (model?.ready && !isPreparing && progress === null && unprepared().length) prepare();
  }

  function code() {
    const { script, command } = (!isStale() && album.get("trained")?.run) || {};
    return [
      { title: "Python", code: script },
      { title: "Command line", code: command },
    ];
  }

  const about = "Teach a network to tell your own things apart, from a few photos of each. They stay on this machine.";
  const kept = html("p.hint", {}, "This browser keeps your photos until you remove them, and training copies them to the disk.");
  const element = html(
    "div",
    {},
    heading({ title: TITLE, about, setting, code }),
    storageNotice.element,
    html(
      "div.studio",
      {},
      html("div.classes", {}, list, html("div.row.spread", {}, addClass, removeAll), kept, undoBar),
      html(
        "div.classes.beside",
        {},
        panel(
          "teaching",
          null,
          notice.element,
          consent,
          html("div.sources", {}, textBox(setting, "name", "Name of the run", { maxlength: 60 }), start, cancel),
          words,
          result,
        ),
        trying.element,
        saved.element,
      ),
    ),
  );
  document.addEventListener("visibilitychange", () => document.hidden && camera.stop());
  Object.assign(album, { onChange: render, onFault: (error) => storageNotice.show(error) }).open();
  render();
  const enter = () => (saved.refresh(), isPreparing || prepare());
  return { element, enter, leave: () => camera.stop() };
}
