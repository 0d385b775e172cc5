// Trying the trained run, on the camera's picture or on a dropped one.

import { bars } from "../runs/answer.js";
import { ask, latest } from "../shared/api.js";
import { fileDrop } from "../shared/controls.js";
import { button, html, panel, put } from "../shared/dom.js";
import { Notice } from "../shared/notice.js";
import { PICTURE_TYPES, contentOf, imageOf } from "./card.js";

const MILLISECONDS_A_FRAME = 60; // at least; a faster answer would only warm the laptop

function barsOf(probabilities) {
  const [likeliest] = probabilities.reduce((best, row) => (row[1] > best[1] ? row : best));
  return bars(probabilities, (label) => label === likeliest);
}

/** `runId()` gives the run to ask. */
export function trial(runId, camera, setting) {
  const notice = new Notice(setting);
  const [stage, answer] = [html("div.stage"), html("div.live")];
  let file = null;

  const update = latest(notice, async (signal) => {
    put(answer);
    if (file) {
      const picture = await contentOf(file);
      const probabilities = await ask("photos/answer", { run: runId(), picture }, { signal });
      put(stage, imageOf((await ask("photos/shrink", { picture }, { signal })).picture, file.name));
      put(answer, barsOf(probabilities));
    }
    try {
      while (camera.place === stage && !signal.aborted) {
        const pause = new Promise((resolve) => setTimeout(resolve, MILLISECONDS_A_FRAME));
        const picture = camera.frame();
        if (picture) put(answer, barsOf(await ask("photos/answer", { run: runId(), picture }, { signal })));
        if (picture) notice.clear();
        await pause;
      }
    } finally {
      if (!file) put(answer); // no answer is left beside a picture that has moved on
    }
  });

  function goLive() {
    file = null;
    camera.show(stage);
    update();
  }

  function tryFile(dropped) {
    if (camera.place === stage) camera.stop();
    put(stage);
    file = dropped;
    update();
  }

  const useCamera = button("Camera", goLive);
  const sources = html("div.sources", {}, useCamera, fileDrop(tryFile, "Try a picture", null, PICTURE_TYPES));
  return {
    element: panel("trying", "Try it", sources, notice.element, stage, answer),
    render(hasRun, isStale) {
      this.element.hidden = !hasRun;
      useCamera.disabled = camera.place === stage;
      answer.classList.toggle("stale", isStale);
      if (!hasRun && camera.place === stage) camera.stop();
    },
    /** After training. A camera that is on moves here. */
    restart: () => (camera.place ? goLive() : update()),
  };
}
