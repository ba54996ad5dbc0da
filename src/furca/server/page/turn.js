// One turn of the conversation: what was asked, the reply, its calls, its figures and its buttons.

import { extend, remove, retry, select, send } from "./actions.js";
import { byId, h, setText } from "./dom.js";
import { plural } from "./format.js";
import { isImage, pictureOf } from "./images.js";
import { textOf } from "./labels.js";
import { changed, drawNow, reporting, state } from "./state.js";
import { TokensView } from "./tokens.js";

const ROLES = {
  system: "System",
  assistant: "Assistant",
  tool: "Tool result",
  prompt: "Raw prompt",
};

export class TurnView {
  #branch;
  #calls = h("form", { class: "calls", onsubmit: reporting((event) => this.#answerCalls(event)) });
  #drawnCalls = null;
  #problems = h("p", { class: "problem" });
  #figures = h("span", { class: "note" });
  #buttons;

  constructor(branch) {
    const button = (text, action) =>
      h("button", { class: "quiet", onclick: reporting(action) }, text);
    this.#branch = branch;
    this.tokens = new TokensView(branch);
    this.#buttons = {
      extend: button("Continue", () => extend(branch)),
      lens: button("Lens", () => this.#toggle("lens")),
      compare: button("Compare", () => this.#toggle("compare")),
      retry: button("Retry", () => retry(branch)),
      remove: button("Delete", () => remove(branch)),
    };
    const footer = h("footer", {}, this.#figures, h("div", {}, Object.values(this.#buttons)));
    const reply = h(
      "div",
      { class: "reply" },
      this.tokens.element,
      this.#calls,
      this.#problems,
      footer,
    );
    this.element = h("article", {}, branch.input.map(message), reply);
  }

  draw(marks) {
    const branch = this.#branch;
    const { extend: more, lens, compare, retry: again } = this.#buttons;
    const isCurrent = branch === state.current;
    const isUnfinished = [null, "length"].includes(branch.remote?.finish_reason);
    this.element.classList.toggle("running", branch.running);
    this.tokens.draw(marks);
    this.#drawCalls();
    const unparsed = branch.unparsed.map((text) => `This could not be read as a call: ${text}`);
    setText(this.#problems, [...unparsed, branch.failure].filter(Boolean).join("\n"));
    setText(this.#figures, figures(branch));
    // Later turns were answers to the reply as it stood.
    more.hidden = branch.running || !isUnfinished || branch.children.some((child) => !child.isFork);
    again.disabled = !branch.remote;
    lens.ariaPressed = isCurrent && state.panel === "lens";
    compare.ariaPressed = isCurrent && state.panel === "compare";
  }

  #toggle(panel) {
    const isOpen = this.#branch === state.current && state.panel === panel;
    select(this.#branch);
    changed({ panel: isOpen ? null : panel });
    drawNow();
    byId("panel").scrollIntoView({ block: "nearest" });
  }

  #drawCalls() {
    const { calls, running, remote } = this.#branch;
    const isAnswerable =
      !running && remote?.finish_reason === "tool_calls" && this.#branch === state.current;
    const facts = JSON.stringify([calls, isAnswerable]);
    if (facts === this.#drawnCalls) return;
    this.#drawnCalls = facts;
    this.#calls.replaceChildren(...calls.filter(Boolean).map((call) => card(call, isAnswerable)));
    if (isAnswerable)
      this.#calls.append(h("button", {}, calls.length > 1 ? "Send results" : "Send result"));
  }

  async #answerCalls(event) {
    event.preventDefault();
    const fields = [...this.#calls.querySelectorAll("textarea")];
    const input = fields.map(({ name, value }) => ({
      role: "tool",
      tool_call_id: name,
      content: value,
    }));
    byId("message").focus();
    if (await send(this.#branch, input)) return;
    drawNow();
    this.#calls
      .querySelectorAll("textarea")
      .forEach((field, n) => (field.value = input[n].content));
  }
}

function message(each) {
  const role = Object.hasOwn(ROLES, each.role) && h("span", { class: "note" }, ROLES[each.role]);
  const shown = Array.isArray(each.content)
    ? each.content.map((part) => (isImage(part) ? pictureOf(part) : part.text))
    : textOf(each);
  return h("div", { class: role ? "message other" : "message user" }, role, shown);
}

function card(call, isAnswerable) {
  const field = h("textarea", { name: call.id, rows: 1, class: "code" });
  return h(
    "div",
    { class: "card" },
    h("p", { class: "code" }, h("strong", {}, call.name), " ", call.arguments),
    call.error && h("p", { class: "problem" }, call.error),
    isAnswerable && h("label", {}, `Result of ${call.name}`, field),
  );
}

function figures({ tokens, remote, running, prefill }) {
  if (prefill)
    return `Reading the prompt: ${prefill.done_tokens} of ${prefill.total_tokens} tokens`;
  if (running) return tokens.length ? plural(tokens.length, "token") : "Waiting for the model…";
  const { usage, finish_reason: reason, sampling } = remote ?? {};
  const endings = { length: "at the limit", cancelled: "cancelled" };
  const facts = [
    plural(tokens.length, "token"),
    reason ? endings[reason] : "stopped",
    usage?.cached_tokens && `${usage.cached_tokens} of ${usage.input_tokens} cached`,
    Number.isSafeInteger(sampling?.seed) && `seed ${sampling.seed}`,
  ];
  return facts.filter(Boolean).join(" · ");
}
