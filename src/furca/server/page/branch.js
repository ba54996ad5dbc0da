// A branch is one reply, and mirrors one generation or snapshot on the server.

import { events, post, request } from "./api.js";
import { changed, streamed } from "./state.js";

export class Branch {
  children = [];
  tokens = [];
  text = "";
  reasoning = "";
  calls = [];
  unparsed = [];
  /** The server's last whole description, or null until it has accepted the request. */
  remote = null;
  prefill = null;
  failure = null;
  /** Columns of the logit lens, by token. */
  lens = new Map();
  #run = null;
  #file = null;

  /**
   * With `forkAt`, it keeps that many tokens of `parent` and answers the same `input`.
   * Without, it answers `input`, the messages that follow the reply of `parent`.
   */
  constructor({ parent = null, forkAt = null, input = parent.input }) {
    Object.assign(this, { parent, forkAt, input });
  }

  get isFork() {
    return this.forkAt !== null;
  }

  get running() {
    return this.#run !== null;
  }

  /** The reply of the turn before. */
  get previous() {
    return this.isFork ? this.parent.previous : this.parent;
  }

  /** Where the server keeps it. */
  get path() {
    return `${this.remote.object}s/${this.remote.id}`;
  }

  /** The replies of its conversation, ending with itself. */
  turns() {
    return [...(this.previous?.turns() ?? []), this];
  }

  family() {
    return [this, ...this.children.flatMap((child) => child.family())];
  }

  adopt(remote) {
    const { tokens, text, reasoning, tool_calls: calls, unparsed } = remote;
    Object.assign(this, { remote, tokens, text, reasoning, calls, unparsed });
  }

  /** Asks the server about it. If the server has expired it or restarted, it is uploaded first. */
  async ask(method, route, body, signal) {
    try {
      return await request(method, this.path + route, body, signal);
    } catch (error) {
      if (error.code !== "not_found" || !this.#file) throw error;
      const { object, id } = await post("snapshots/upload", this.#file);
      Object.assign(this.remote, { object, id });
      return request(method, this.path + route, body, signal);
    }
  }

  /** Its snapshot file, of which it keeps a copy. */
  async download() {
    this.#file = await (await this.ask("GET", "/file")).blob();
    return this.#file;
  }

  /** Follows the stream that `open(signal)` starts, to its end or until stop(). */
  async follow(open) {
    this.#run = { aborter: new AbortController(), hasToken: false };
    this.failure = null;
    changed();
    try {
      for await (const event of events(await open(this.#run.aborter.signal))) {
        this.#apply(event);
        streamed();
      }
    } catch (error) {
      if (error.name === "AbortError") return;
      this.failure = error.message;
      throw error;
    } finally {
      this.#run = this.prefill = null;
      changed();
    }
  }

  async stop() {
    // A pause ends the stream with the tokens that the server has, but waits for its turn to run.
    if (this.#run?.hasToken) await this.ask("POST", "/pause");
    else this.#run?.aborter.abort();
  }

  #apply(event) {
    switch (event.type) {
      case "generation":
      case "done":
        return this.adopt(event.generation);
      case "prefill":
        this.prefill = event;
        break;
      case "token":
        this.#run.hasToken = true;
        this.prefill = null;
        this.tokens.push(event);
        break;
      case "text":
      case "reasoning":
        this[event.type] += event.text;
        break;
      case "unparsed":
        this.unparsed.push(event.text);
        break;
      case "call_start":
        this.calls[event.index] = { id: event.id, name: event.name, arguments: "" };
        break;
      case "call_arguments":
        if (this.calls[event.index]) this.calls[event.index].arguments += event.delta;
        break;
      case "call_end":
        this.calls[event.index] = event.call;
    }
  }
}
