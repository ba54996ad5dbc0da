// The conversation that leads to the current branch, and the box in which to add to it.

import { send } from "./actions.js";
import { byId, onKey, setChildren } from "./dom.js";
import { keepImages, startImages, takeImages } from "./images.js";
import { lensRange } from "./lens.js";
import { drawNow, reporting, state } from "./state.js";
import { TurnView } from "./turn.js";

const NEAR_END_PX = 60;
const scroller = byId("scroller");
const message = byId("message");
const views = new WeakMap();
let drawn = null;

export function startChat() {
  const submit = reporting(async (text) => {
    if (state.current?.running) return;
    const images = takeImages();
    if (!text.trim() && !images.length) return;
    message.value = "";
    message.focus();
    const content = images.length ? [...images, { type: "text", text }] : text;
    if (await send(state.current, [{ role: "user", content }])) return;
    message.value = [text, message.value].filter(Boolean).join("\n");
    keepImages(images);
  });
  startImages();
  const stop = reporting(() => state.current?.stop());
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    submit(message.value);
  };
  message.onkeydown = (event) =>
    event.shiftKey || onKey(event, { Enter: () => submit(message.value) });
  for (const button of byId("suggestions").children)
    button.onclick = () => submit(button.textContent);
  byId("stop").onclick = () => {
    message.focus();
    stop();
  };
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !event.target.closest("dialog")) stop();
  });
  // The token that had the focus goes with its branch, so the one before it in the new one takes over.
  byId("alternatives").addEventListener("picked", ({ detail: index }) => {
    drawNow();
    const view = views.get(state.current);
    if (document.activeElement === document.body) view.tokens.focus(Math.max(index - 1, 0));
  });
}

export function drawChat() {
  const { current } = state;
  const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PX;
  const hadFocus = byId("chat").contains(document.activeElement);
  const turns = (current?.turns() ?? []).map((branch) => {
    if (!views.has(branch)) views.set(branch, new TurnView(branch));
    views
      .get(branch)
      .draw(branch === current && state.panel === "lens" ? { lensed: lensRange() } : {});
    return views.get(branch).element;
  });
  setChildren(byId("chat"), turns);
  byId("welcome").hidden = current !== null;
  byId("stop").hidden = !current?.running;
  byId("send").hidden = !!current?.running;
  const isOtherTurn = current && current.input !== drawn?.input;
  if (isOtherTurn || (wasAtEnd && (current?.running || drawn?.running))) {
    scroller.scrollTop = scroller.scrollHeight;
  }
  drawn = current && { input: current.input, running: current.running };
  if (hadFocus && !document.activeElement.checkVisibility()) message.focus();
}
