// A view's heading, with the buttons that take its setting elsewhere: as a link, a script or a command.

import { button, html } from "./dom.js";

function copyButton(label, text, attributes, done = () => "Copied ✓") {
  const element = button(
    label,
    async () => {
      const copying = navigator.clipboard.writeText(text());
      element.textContent = await copying.then(done, () => "The browser refused to copy");
      setTimeout(() => (element.textContent = label), 2500);
    },
    { "aria-live": "polite", ...attributes },
  );
  return element;
}

/** A dialog of texts to copy. Each piece is { title, note?, code }. */
export function showCode(headline, pieces) {
  const dialog = html(
    "dialog",
    { "aria-label": headline, onclose: () => dialog.remove() },
    html(
      "header",
      {},
      html("h2", {}, headline),
      button("Close", () => dialog.close()),
    ),
    pieces.length === 0 && html("p.hint", {}, "This setting has no result yet, so there is nothing to copy."),
    pieces.map(({ title, note, code }) => [
      html(
        "header",
        {},
        html("h3", {}, title),
        copyButton("Copy", () => code, { class: "primary" }),
      ),
      note && html("p.hint", {}, note),
      html("pre", { tabindex: 0, class: code.includes("\n") ? null : "command" }, code),
    ]),
  );
  document.body.append(dialog);
  dialog.showModal();
}

/** `code()` gives the pieces to show. `hold()` brings a setting that keeps changing to rest. */
export function heading({ title, about, setting, code, hold = () => {} }) {
  const link = () => {
    hold();
    return `${location.origin}/${setting.address}`;
  };
  const copied = () => (setting.isPartlyPrivate ? "Copied, without your data ✓" : "Copied ✓");
  const getCode = async () => {
    hold();
    showCode(
      "The same, outside the lab",
      (await code()).filter((piece) => piece.code),
    );
  };
  return html(
    "header.heading",
    {},
    html("div", {}, html("h1", {}, title), html("p", {}, about)),
    html("div.row", {}, copyButton("Copy link", link, {}, copied), button("Get the code", getCode)),
  );
}
