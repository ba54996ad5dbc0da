// What the page shows. Whoever changes it calls changed(), and every view redraws on the next frame.

export const state = {
  /** The first reply of each chat. */
  roots: [],
  /** The branch whose conversation is shown, or null for a new chat. */
  current: null,
  /** null, "lens" or "compare". */
  panel: null,
  /** The branch that the current one is compared with, if the user chose it. */
  rival: null,
  /** The first token of the lens. */
  lensStart: 0,
  error: null,
};

const views = [];
let frame = null;

export function onChange(view) {
  views.push(view);
}

export function changed(changes = {}) {
  Object.assign(state, changes);
  frame ??= requestAnimationFrame(drawNow);
}

/** For a caller that is about to focus something that it has only just asked for. */
export function drawNow() {
  cancelAnimationFrame(frame);
  frame = null;
  for (const view of views) view();
}

/** Every branch, each before its children. */
export const branches = () => state.roots.flatMap((root) => root.family());

/** Makes an event handler whose failure is shown to the user. */
export function reporting(action) {
  return async (...given) => {
    try {
      await action(...given);
    } catch (error) {
      changed({ error: error.message });
    }
  };
}
