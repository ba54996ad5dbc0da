// Short names for branches and messages.

import { percent } from "./format.js";
import { piecesOf } from "./parts.js";

const PREVIEW_TOKENS = 24;

/** {title, note}: for a fork, its own words and where it left; otherwise the question and reply. */
export function labelOf(branch) {
  if (!branch.isFork) {
    const reply = branch.text || branch.calls[0]?.name || branch.reasoning || "…";
    return { title: oneLine(textOf(branch.input.at(-1))), note: oneLine(reply) };
  }
  const own = branch.tokens.slice(branch.forkAt, branch.forkAt + PREVIEW_TOKENS);
  const words = piecesOf(own).map((piece) => piece.text);
  const chance = own.length ? `, ${percent(own[0].logprob)}` : "";
  return { title: oneLine(words.join("")) || "…", note: `token ${branch.forkAt + 1}${chance}` };
}

/** The text of an OpenAI-shaped message. */
export function textOf({ content, tool_calls: calls }) {
  const parts = Array.isArray(content) ? content.map((p) => p.text ?? "[image]") : [content];
  const called = (calls ?? []).map((call) => `${call.function.name}(${call.function.arguments})`);
  return [...parts, ...called].filter(Boolean).join("\n");
}

const oneLine = (text) => text.trimStart().slice(0, 200).replace(/\s+/g, " ");
