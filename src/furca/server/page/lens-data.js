// Columns of the logit lens. Each costs the server a pass of the head for every layer, so is kept.

import { ALTERNATIVES } from "./actions.js";

/** For each token from `start` to `stop`, a list of {point, tokens}, from the first layer on. */
export async function lensColumns(branch, start, stop) {
  const indices = Array.from({ length: stop - start }, (_, offset) => start + offset);
  const missing = indices.filter((index) => !branch.lens.has(index));
  if (missing.length) {
    const body = { start: missing[0], stop: missing.at(-1) + 1, count: ALTERNATIVES };
    const { points, columns } = await (await branch.ask("POST", "/lens", body)).json();
    for (const { index, layers } of columns) {
      branch.lens.set(
        index,
        layers.map((tokens, layer) => ({ point: points[layer], tokens })),
      );
    }
  }
  return indices.map((index) => branch.lens.get(index));
}
