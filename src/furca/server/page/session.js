// Keeps the tree across a reload. The tab stores its shape, and the server has the replies.

import { get } from "./api.js";
import { Branch } from "./branch.js";
import { plural } from "./format.js";
import { branches, changed, state } from "./state.js";
import { stored } from "./storage.js";

const saved = stored("sessionStorage", "tree", []);

export async function restoreSession() {
  const restored = new Map();
  for (const { path, parent, forkAt, input: given, isCurrent } of saved.get()) {
    if (parent && !restored.has(parent)) continue;
    const remote = await get(path).catch((error) => {
      if (error.code !== "not_found") throw error;
    });
    if (!remote) continue;
    const input = typeof given === "number" ? remote.messages.slice(-given) : given;
    const branch = new Branch({ parent: restored.get(parent), forkAt, input });
    branch.adopt(remote);
    (branch.parent?.children ?? state.roots).push(branch);
    restored.set(path, branch);
    changed(isCurrent ? { current: branch } : {});
  }
  const lost = saved.get().length - restored.size;
  if (lost) {
    const cause = "The server has expired them or was restarted. Save a reply to keep it.";
    changed({ error: `${plural(lost, "earlier branch", "es")} could not be restored. ${cause}` });
  }
  addEventListener("pagehide", saveSession);
  for (const branch of restored.values()) await branch.download();
}

/** Images would not fit in the tab's storage, so such messages are only counted. */
const storable = (input) =>
  input.some(({ content }) => Array.isArray(content)) ? input.length : input;

function saveSession() {
  const accepted = branches().filter((branch) => branch.remote);
  saved.set(
    accepted.map((branch) => ({
      path: branch.path,
      parent: branch.parent?.path,
      forkAt: branch.forkAt,
      input: branch.isFork ? undefined : storable(branch.input),
      isCurrent: branch === state.current,
    })),
  );
}
