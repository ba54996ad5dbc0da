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
  /** A token that the lens is to choose when it next draws. */
  lensGoal: null,
  error: null,
};

// The browser usually shares its cores with the model, so a stream gets this share of its time.
const STREAM_DRAWING_SHARE = 0.1;
const LONGEST_WAIT_MS = 500;

const views = [];
let frame = null;
let timer = null;
let drawMs = 0;

export function onChange(view) {
  views.push(view);
}

export function changed(changes = {}) {
  Object.assign(state, changes);
  frame ??= requestAnimationFrame(drawNow);
}

/** For changes that keep coming, and that the user is not waiting on one by one. */
export function streamed() {
  timer ??= setTimeout(
    () => {
      timer = null;
      changed();
    },
    Math.min(drawMs / STREAM_DRAWING_SHARE, LONGEST_WAIT_MS),
  );
}

/** For a caller that is about to focus something that it has only just asked for. */
export function drawNow() {
  cancelAnimationFrame(frame);
  frame = null;
  const began = performance.now();
  for (const view of views) view();
  drawMs = performance.now() - began;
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
