// One class: its name, its photos, and the two ways to add some.

import { ask } from "../shared/api.js";
import { fileDrop } from "../shared/controls.js";
import { button, html, put } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { Notice } from "../shared/notice.js";
import { newId } from "./album.js";
import { holdButton } from "./camera.js";

export const PICTURE_TYPES = "image/*,.heic,.heif";
const MAX_FILE_BYTES = 30e6;
const MILLISECONDS_A_FRAME = 150;

export function contentOf(file) {
  return new Promise((resolve, reject) => {
    if (file.size > MAX_FILE_BYTES) throw new Error("This file is over 30 MB. Scale it down.");
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error("This cannot be read. If it is a folder, drop in the photos inside it."));
    reader.readAsDataURL(file);
  });
}

export function imageOf(picture, alt) {
  return html("img", { src: `data:image/jpeg;base64,${picture}`, alt, draggable: "false" });
}

export function card(id, album, camera, setting) {
  const notice = new Notice(setting);
  const name = html("input", { type: "text", maxlength: 60, "aria-label": "Class name", value: album.get(id).name });
  const [tally, stage, thumbnails] = [html("span.hint"), html("div.stage"), html("div.strip")];
  const [shown, waiting] = [new Map(), []];
  let isReading = false;
  name.oninput = () => album.put({ id, name: name.value });

  /** Files wait their turn, and go on waiting if the lab has stopped. */
  async function read(files = []) {
    waiting.push(...files);
    if (isReading) return;
    isReading = true;
    notice.clear();
    const faults = new Map(); // the names of the files with each message
    let outage = null;
    while (waiting.length && !outage) {
      update();
      try {
        const { picture, taken } = await ask("photos/shrink", { picture: await contentOf(waiting[0]) });
        if (album.photosOf(id).some((photo) => photo.picture === picture)) throw new Error("It is here already.");
        album.addPhoto(id, { picture, taken });
      } catch (error) {
        if ([403, 429, 503].includes(error.status)) outage = error;
        else faults.set(error.message, [...(faults.get(error.message) ?? []), waiting[0].name]);
      }
      if (!outage) waiting.shift();
    }
    const listed = (names) => (names.length > 3 ? `${names[0]} and ${names.length - 1} others` : names.join(", "));
    const lines = [...faults].map(([message, names]) => `Left out ${listed(names)}: ${message}`);
    if (outage) notice.show(outage, read);
    else if (lines.length) notice.show(new Error(lines.join(" ")));
    isReading = false;
    update();
  }

  function record() {
    const burst = `camera ${newId()}`; // until the camera moves on, however often the button is pressed
    const takeFrame = () => {
      const picture = camera.frame();
      try {
        if (picture) album.addPhoto(id, { picture, burst });
      } catch (error) {
        notice.show(error);
      }
    };
    camera.show(stage, holdButton("Hold to record", takeFrame, MILLISECONDS_A_FRAME));
  }

  function thumbnail(photo) {
    const remove = ({ currentTarget }) => {
      (currentTarget.nextSibling ?? currentTarget.previousSibling ?? name).focus({ preventScroll: true });
      album.remove("a photo", [photo]);
    };
    return button(imageOf(photo.picture, ""), remove, { "aria-label": "Remove this photo", title: "Remove" });
  }

  function update() {
    const photos = album.photosOf(id).reverse();
    if (album.get(id) && album.get(id).name !== name.value) name.value = album.get(id).name; // from another tab
    const kept = new Set(photos.map((photo) => photo.id));
    for (const [photoId, element] of shown) if (!kept.has(photoId) && shown.delete(photoId)) element.remove();
    photos.forEach((photo, at) => {
      if (shown.has(photo.id)) return;
      shown.set(photo.id, thumbnail(photo));
      thumbnails.insertBefore(shown.get(photo.id), thumbnails.children[at] ?? null);
    });
    const recordings = new Set(photos.map(({ burst }) => burst).filter((burst) => burst.startsWith("camera"))).size;
    const recorded = recordings > 0 && `, ${count(recordings, "recording")}`;
    put(tally, count(photos.length, "photo"), recorded, waiting.length > 0 && `, ${waiting.length} to read`);
    useCamera.disabled = camera.place === stage;
  }

  const removeClass = () => album.remove(`“${name.value}”`, [album.get(id), ...album.photosOf(id)]);
  const useCamera = button("Camera", record);
  const element = html(
    "section.panel.photo-class",
    { ondrop: ({ target, dataTransfer }) => target.closest(".drop") || read(dataTransfer.files) },
    html("header", {}, name, tally, button("Remove class", removeClass)),
    notice.element,
    html("div.sources", {}, useCamera, fileDrop(read, "Drop or choose photos", null, PICTURE_TYPES, { multiple: true })),
    html("div.takings", {}, stage, thumbnails),
  );
  return { element, update };
}
