// Starts the page, and wires up the header and the side panel.

import { open, save, select } from "./actions.js";
import { drawChat, startChat } from "./chat.js";
import { compareElement, drawComparison } from "./compare.js";
import { byId, setChildren, setText } from "./dom.js";
import { closeLens, drawLens, lensElement } from "./lens.js";
import { restoreSession } from "./session.js";
import { startSettings } from "./settings.js";
import { changed, onChange, reporting, state } from "./state.js";
import { watchStatus } from "./status.js";
import { drawTree } from "./tree.js";

const PANELS = {
  lens: { title: "Logit lens", element: lensElement, draw: drawLens },
  compare: { title: "Compare", element: compareElement, draw: drawComparison },
};

function drawFrame() {
  const panel = state.current && PANELS[state.panel];
  byId("save").disabled = !state.current?.remote;
  if (state.current?.remote) byId("model").value = state.current.remote.model;
  byId("error").hidden = !state.error;
  setText(byId("error-text"), state.error ?? "");
  byId("panel").hidden = !panel;
  if (panel !== PANELS.lens) closeLens();
  if (!panel) return;
  setText(byId("panel-title"), panel.title);
  setChildren(byId("panel-body"), [panel.element]);
  panel.draw();
}

/** For a button that goes away when it is used. */
function thenWrite(action) {
  return () => {
    action();
    byId("message").focus();
  };
}

byId("new-chat").onclick = thenWrite(() => select(null));
byId("dismiss").onclick = thenWrite(() => changed({ error: null }));
byId("close-panel").onclick = thenWrite(() => changed({ panel: null }));
byId("model").onchange = () => select(null);
byId("show-help").onclick = () => byId("help-dialog").showModal();
byId("save").onclick = reporting(() => save(state.current));
byId("open").onclick = () => byId("file").click();
byId("file").onchange = reporting(async ({ target }) => {
  const [file] = target.files;
  target.value = ""; // Otherwise choosing the same file again would be no change.
  if (file) await open(file);
});
addEventListener("resize", () => changed());

for (const view of [drawFrame, drawTree, drawChat]) onChange(view);
startSettings();
startChat();
byId("message").focus();
changed();
watchStatus();
reporting(restoreSession)();
