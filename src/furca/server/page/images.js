// The images that wait to go with the next message. They are chosen, pasted or dropped.

import { announce, byId, h } from "./dom.js";
import { reporting } from "./state.js";

const TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
// A request holds 32 MiB, and base64 adds a third.
const MOST_BYTES = 24e6;
let waiting = [];

export function startImages() {
  const attach = reporting(async (files) => {
    for (const file of files) keepImages([await partOf(file)]);
    announce("Attached to your next message.");
  });
  const take = (event, { files }) => {
    if (!files.length) return;
    event.preventDefault();
    attach([...files]);
  };
  byId("image-file").accept = TYPES.join();
  byId("attach").onclick = () => byId("image-file").click();
  byId("image-file").onchange = ({ target }) => {
    attach([...target.files]);
    target.value = "";
    byId("message").focus();
  };
  // Office programs offer a picture of the text that was copied, beside the text.
  byId("message").onpaste = (event) => {
    if (!event.clipboardData.types.includes("text/plain")) take(event, event.clipboardData);
  };
  addEventListener("dragover", (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
  addEventListener("drop", (event) => take(event, event.dataTransfer));
}

/** Gives up the waiting images, as parts of a message. */
export function takeImages() {
  const parts = waiting;
  show([]);
  return parts;
}

export const keepImages = (parts) => show([...waiting, ...parts]);

export const isImage = (part) => part.type === "image_url";

export const pictureOf = (part) => h("img", { src: part.image_url.url, alt: "Attached image" });

function show(parts) {
  waiting = parts;
  const remove = (part) => {
    show(waiting.filter((each) => each !== part));
    byId("message").focus();
  };
  const button = (part, index) =>
    h(
      "button",
      { "aria-label": `Remove image ${index + 1}`, title: "Remove", onclick: () => remove(part) },
      pictureOf(part),
    );
  byId("attached").replaceChildren(...parts.map(button));
}

async function partOf(file) {
  if (!TYPES.includes(file.type))
    throw new Error(`${file.name} is not a PNG, JPEG, GIF or WebP file. Convert it.`);
  if (file.size > MOST_BYTES)
    throw new Error(`${file.name} is over ${MOST_BYTES / 1e6} MB. Shrink it.`);
  const url = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} could not be read.`));
    reader.readAsDataURL(file);
  });
  return { type: "image_url", image_url: { url } };
}
