// The camera. Its picture is shown in one place at a time.

import { button, html, put } from "../shared/dom.js";

const SIDE = 256;
const FAULTS = {
  NotAllowedError:
    "The camera is blocked. Allow it for this page, beside the address bar or in the system's privacy settings.",
  NotFoundError: "No camera was found. Connect one, or drop in photos instead.",
  NotReadableError: "The camera could not be started. Close any other program that is using it, and try again.",
};

export class Camera {
  #stream = null;
  #opening = null;
  #video = Object.assign(html("video", { playsinline: true, "aria-label": "Camera" }), { muted: true });
  #controls = html("div.row");
  #element = html("div.camera", {}, this.#video, this.#controls);
  /** The element that shows the picture, or null while the camera is off. */
  place = null;
  /** Counts how often the camera was moved or switched off. */
  takes = 0;

  constructor(onChange) {
    this.onChange = onChange;
  }

  /** Shows the picture in `place`, above `controls`, or else says there why it cannot. */
  async show(place, ...controls) {
    if (this.place) put(this.place);
    const take = ++this.takes;
    put((this.place = place), html("p.hint", {}, "Waiting for the camera. The browser may ask you to allow it."));
    this.onChange();
    try {
      await (this.#opening ??= this.#open());
      if (take !== this.takes) return;
      put(this.#controls, controls, button("Camera off", () => this.stop()));
      put(place, this.#element);
      controls[0]?.focus();
      await this.#video.play();
      this.onChange();
    } catch (error) {
      if (take === this.takes) this.stop(FAULTS[error.name] ?? `The camera could not be used (${error.message}).`);
    }
  }

  async #open() {
    try {
      this.#video.srcObject = this.#stream = await navigator.mediaDevices.getUserMedia({ video: true });
    } catch (error) {
      this.#opening = null;
      throw error;
    }
    this.#stream.getVideoTracks()[0].onended = () => this.stop("The camera was disconnected.");
    if (!this.place) this.stop(); // the view was left while the browser was asking
  }

  stop(reason) {
    if (this.#stream) {
      for (const track of this.#stream.getTracks()) track.stop();
      this.#video.srcObject = this.#stream = this.#opening = null;
    }
    if (this.place) put(this.place, reason && html("p.notice", { role: "alert" }, reason));
    this.place = null;
    this.takes++;
    this.onChange();
  }

  /** The middle square of the picture as a JPEG file in base64, or null if there is none yet. */
  frame() {
    const { videoWidth: width, videoHeight: height, readyState } = this.#video;
    if (!this.#stream || readyState < HTMLMediaElement.HAVE_CURRENT_DATA) return null;
    const [canvas, side] = [html("canvas", { width: SIDE, height: SIDE }), Math.min(width, height)];
    const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
    context.drawImage(this.#video, (width - side) / 2, (height - side) / 2, side, side, 0, 0, SIDE, SIDE);
    return canvas.toDataURL("image/jpeg", 0.92).split(",")[1];
  }
}

/** A button that calls `action` at once, and again and again while it is held down by a pointer or a key. */
export function holdButton(label, action, milliseconds) {
  const element = html("button.primary.hold", { type: "button" }, label);
  let timer = null;

  function release() {
    timer = clearInterval(timer);
    element.classList.remove("held");
  }

  function hold(event) {
    if (event.key ? ![" ", "Enter"].includes(event.key) : event.button !== 0) return;
    if (event.key) event.preventDefault(); // or a click would follow
    if (timer) return;
    element.classList.add("held");
    timer = setInterval(() => (element.isConnected ? action() : release()), milliseconds);
    action();
  }

  element.onpointerdown = element.onkeydown = hold;
  element.onpointerup = element.onpointerleave = element.onpointercancel = element.onkeyup = element.onblur = release;
  element.onclick = (event) => event.detail === 0 && action(); // as a screen reader presses it
  element.oncontextmenu = (event) => event.preventDefault(); // a long touch would open a menu
  return element;
}
