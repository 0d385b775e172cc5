// A pad to draw on, and a place to drop a picture.

import { fileDrop } from "../shared/controls.js";
import { button, html } from "../shared/dom.js";

const SIDE = 320;
const PEN = 20;

const base64Of = (address) => address.slice(address.indexOf(",") + 1);

/** `onPicture` gets a picture file's content in base 64, or null once the pad is cleared. */
export function pad(onPicture) {
  const canvas = html("canvas", { width: SIDE, height: SIDE, role: "img", "aria-label": "A pad to draw on" });
  const context = canvas.getContext("2d");
  const invitation = html("span.hint", {}, "Draw here");
  let last = null; // where the pen is, while it is down
  let showsFile = false;

  function wipe() {
    Object.assign(context, { fillStyle: "#fff", lineWidth: PEN, lineCap: "round" });
    context.fillRect(0, 0, SIDE, SIDE);
    invitation.hidden = showsFile = false;
  }

  function lineTo({ offsetX, offsetY }) {
    const next = [offsetX, offsetY].map((at) => (at * SIDE) / canvas.clientWidth);
    context.beginPath();
    context.moveTo(...(last ?? next.map((at) => at - 0.1)));
    context.lineTo(...(last = next));
    context.stroke();
  }

  canvas.onpointerdown = (event) => {
    if (showsFile) wipe();
    invitation.hidden = true;
    canvas.setPointerCapture(event.pointerId);
    lineTo(event);
  };
  canvas.onpointermove = (event) => last && lineTo(event);
  canvas.onpointerup = canvas.onpointercancel = () => {
    if (last) onPicture(base64Of(canvas.toDataURL()));
    last = null;
  };

  function showFile(image) {
    const [width, height] = [image.width, image.height].map(
      (side) => (side * SIDE) / Math.max(image.width, image.height),
    );
    context.drawImage(image, (SIDE - width) / 2, (SIDE - height) / 2, width, height);
    invitation.hidden = showsFile = true;
  }

  function open(file) {
    const reader = new FileReader();
    reader.onload = () => onPicture(base64Of(reader.result));
    reader.readAsDataURL(file);
    wipe();
    createImageBitmap(file).then(showFile, () => {}); // the server says what is wrong with a file, and reads more kinds
  }

  const sheet = html("div.sheet", {}, canvas, invitation);
  sheet.ondrop = ({ dataTransfer }) => dataTransfer.files.length && open(dataTransfer.files[0]);
  wipe();
  const clear = button("Clear", () => {
    wipe();
    onPicture(null);
  });
  return html("div.pad", {}, sheet, html("div.row", {}, clear, fileDrop(open, "Or drop a picture", null, "image/*")));
}
