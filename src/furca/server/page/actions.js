// What the user can do to the tree of branches.

import { post, request } from "./api.js";
import { Branch } from "./branch.js";
import { announce, byId, h } from "./dom.js";
import { textOf } from "./labels.js";
import { settings } from "./settings.js";
import { branches, changed, state } from "./state.js";

export const ALTERNATIVES = 8;
const STREAM = { stream: true, top_logprobs: ALTERNATIVES };

export function select(branch) {
  const sameTurn = branch && branch.input === state.current?.input;
  changed({ current: branch, lensStart: sameTurn ? state.lensStart : 0 });
}

/** Sends the messages that follow `previous`, or that start a chat. False if none was accepted. */
export function send(previous, input) {
  const { system, tools, temperature, max_tokens, seed } = settings.get();
  // A reply to a raw prompt has no conversation to add to.
  const parent = previous?.remote?.messages.length ? previous : null;
  if (!parent && system) input = [{ role: "system", content: system }, ...input];
  const body = {
    ...STREAM,
    model: parent?.remote.model ?? (byId("model").value || null),
    messages: [...(parent ? conversation(parent) : []), ...input],
    tools: tools ? JSON.parse(tools) : parent?.remote.options.tools,
    temperature,
    max_tokens,
    seed,
  };
  const branch = new Branch({ parent, input });
  return sprout(branch, (signal) => request("POST", "generations", body, signal));
}

/** Grows the branch in which token `at` of `source` is `token`, or goes to it if it exists. */
export async function fork(source, at, token) {
  const parent = owner(source, at);
  const isOwn = source.tokens[at].id === token.id;
  const grown = [parent, ...parent.children.filter((child) => child.forkAt === at)];
  const known = !isOwn && grown.find((each) => each.tokens[at]?.id === token.id);
  if (known) return select(known);
  // With the same seed, the same token would only lead to the same reply.
  await split(source, at, { force: token.id, seed: isOwn ? randomSeed() : null });
}

export const retry = (source) => split(source, 0, { seed: randomSeed() });

/** Goes on with a reply that was stopped, cut off by its limit or opened from a file. */
export async function extend(branch) {
  const at = branch.tokens.length;
  const before = branch.remote;
  const body = { ...STREAM, at, max_tokens: limitAfter(at) };
  changed({ error: null });
  try {
    await grow(branch, (signal) => branch.ask("POST", "/fork", body, signal));
  } finally {
    if (branch.remote.id !== before.id) await release(before);
  }
}

export async function remove(branch) {
  const family = branch.family();
  const others = family.length > 1 ? ` and the ${family.length - 1} under it` : "";
  if (!confirm(`Delete this branch${others}?`)) return;
  detach(branch);
  for (const each of family) {
    if (each.remote) await release(each.remote);
    else await each.stop();
  }
}

export async function save(branch) {
  const address = URL.createObjectURL(await branch.download());
  const words = textOf(branch.input.at(-1)).match(/[\p{L}\p{N}]+/gu) ?? ["reply"];
  const name = words.slice(0, 5).join("-").toLowerCase().slice(0, 60);
  h("a", { href: address, download: `${name}.furca` }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}

export async function open(file) {
  const remote = await post("snapshots/upload", file).catch((error) => {
    throw new Error(`${file.name} could not be opened. ${error.message}`);
  });
  const raw = [{ role: "prompt", content: remote.prompt }];
  const branch = new Branch({ input: remote.messages.length ? remote.messages : raw });
  branch.adopt(remote);
  attach(branch);
  announce(`Opened ${file.name}.`);
  await branch.download();
}

function split(source, at, changes) {
  const branch = new Branch({ parent: owner(source, at), forkAt: at });
  branch.tokens = source.tokens.slice(0, at);
  // A column depends only on the tokens before it.
  branch.lens = new Map([...source.lens].filter(([index]) => index <= at));
  // A source that was opened or extended may have a limit that would end the fork at once.
  const limit = source.remote.max_tokens;
  const max_tokens = limit !== null && limit <= at + 1 ? limitAfter(at) : null;
  const body = { ...STREAM, at, max_tokens, ...changes };
  return sprout(branch, (signal) => source.ask("POST", "/fork", body, signal));
}

/** The branch that first had the tokens before `at`, so that forks at one token are siblings. */
function owner(branch, at) {
  return branch.isFork && at <= branch.forkAt ? owner(branch.parent, at) : branch;
}

async function sprout(branch, start) {
  const before = state.current;
  attach(branch);
  await grow(branch, start).catch((error) => changed({ error: error.message }));
  if (branch.remote) return true;
  if (state.current === branch) select(before);
  detach(branch);
  return false;
}

async function grow(branch, start) {
  try {
    await branch.follow(start);
  } catch (error) {
    if (!branches().includes(branch)) return; // Deleting it ended its stream.
    throw error;
  }
  if (!branch.remote || !branches().includes(branch)) return;
  if (branch === state.current) announce(branch.text || "The reply has ended.");
  await branch.download();
}

function attach(branch) {
  (branch.parent?.children ?? state.roots).push(branch);
  select(branch);
  changed({ error: null });
}

function detach(branch) {
  const siblings = branch.parent?.children ?? state.roots;
  if (siblings.includes(branch)) siblings.splice(siblings.indexOf(branch), 1);
  const gone = branch.family().includes(state.current);
  select(gone ? (branch.parent ?? state.roots.at(-1) ?? null) : state.current);
}

function release({ object, id }) {
  return request("DELETE", `${object}s/${id}`).catch((error) => {
    if (error.code !== "not_found") throw error;
  });
}

function conversation(branch) {
  const calls = branch.remote.tool_calls.map((call) => ({
    id: call.id,
    type: "function",
    function: { name: call.name, arguments: call.arguments },
  }));
  const asked = [...branch.remote.messages];
  const begun = branch.remote.options.continue_last ? asked.pop() : {};
  const reply = { role: "assistant", content: (begun.content ?? "") + branch.text };
  const reasoning = (begun.reasoning ?? "") + branch.reasoning;
  if (reasoning) reply.reasoning_content = reasoning;
  if (calls.length) reply.tool_calls = calls;
  return [...asked, reply];
}

// A fork with no limit of its own would keep its source's, so "none" is one past any context.
const limitAfter = (count) => count + (settings.get().max_tokens ?? 2 ** 30);
const randomSeed = () => crypto.getRandomValues(new Uint32Array(1))[0];
