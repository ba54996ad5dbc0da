// Two branches side by side, with what they share faded.

import { h, setChildren, setText } from "./dom.js";
import { percent, plural } from "./format.js";
import { labelOf } from "./labels.js";
import { branches, changed, state } from "./state.js";
import { TokensView } from "./tokens.js";

let candidates = [];
const choose = () => changed({ rival: candidates[picker.selectedIndex] });
const picker = h("select", { onchange: choose });
const summary = h("p", { class: "note" });
const sides = h("div", { class: "sides" });
const chooser = h("label", {}, "Compare this branch with", picker);
export const compareElement = h("div", { id: "compare" }, chooser, summary, sides);

const views = new WeakMap();

export function drawComparison() {
  const own = state.current;
  candidates = branches().filter((branch) => branch !== own && branch.remote);
  const likely = [state.rival, own.isFork && own.parent, own.children.find((c) => c.isFork)];
  const rival = likely.find((branch) => candidates.includes(branch)) ?? candidates.at(-1);
  chooser.hidden = !rival;
  if (!rival) {
    setText(summary, "There is no other branch yet. Click a token and pick an alternative.");
    return sides.replaceChildren();
  }
  setChildren(picker, candidates.map(option));
  picker.selectedIndex = candidates.indexOf(rival);
  const samePrompt = own.input === rival.input || own.remote?.prompt === rival.remote.prompt;
  const shared = samePrompt ? sharedTokens(own.tokens, rival.tokens) : 0;
  const agreement = `They share their first ${plural(shared, "token")}. The figures are for the rest.`;
  setText(summary, samePrompt ? agreement : "They answer different prompts.");
  setChildren(sides, [side(own, "This branch", shared), side(rival, "The other", shared)]);
}

function viewOf(branch) {
  if (!views.has(branch)) {
    const parts = { title: h("h3"), figures: h("dl"), tokens: new TokensView(branch) };
    const element = h("section", {}, parts.title, parts.figures, parts.tokens.element);
    views.set(branch, { ...parts, element, option: h("option") });
  }
  return views.get(branch);
}

function option(branch) {
  const { title, note } = labelOf(branch);
  setText(viewOf(branch).option, `${clipped(title)} (${clipped(note)})`);
  return viewOf(branch).option;
}

function side(branch, title, shared) {
  const view = viewOf(branch);
  const rest = branch.tokens.slice(shared);
  const total = rest.reduce((sum, token) => sum + Number(token.logprob), 0);
  const figures = {
    Tokens: `${rest.length}`,
    "Log prob.": total.toFixed(1),
    "Per token": rest.length ? percent(total / rest.length) : "–",
  };
  setText(view.title, title);
  view.figures.replaceChildren(
    ...Object.entries(figures).map(([name, value]) =>
      h("div", {}, h("dt", {}, name), h("dd", {}, value)),
    ),
  );
  view.tokens.draw({ shared: [0, shared] });
  return view.element;
}

const clipped = (text) => (text.length > 40 ? `${text.slice(0, 40).trimEnd()}…` : text);

function sharedTokens(one, other) {
  const first = one.findIndex((token, index) => token.id !== other[index]?.id);
  return first < 0 ? one.length : first;
}
