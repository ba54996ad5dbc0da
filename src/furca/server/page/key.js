// The API key, which is asked for when the server first refuses a request.

import { byId } from "./dom.js";
import { stored } from "./storage.js";

const key = stored("sessionStorage", "key", "");
let asking = null;

export const keyHeaders = () => (key.get() ? { authorization: `Bearer ${key.get()}` } : {});

/** Resolves once a key has been typed. Requests that are refused meanwhile share the question. */
export function askForKey() {
  const dialog = byId("key-dialog");
  asking ??= new Promise((resolve) => {
    byId("key-error").textContent = key.get() ? "The server did not accept that key." : "";
    // Nothing works without a key, so Escape does not dismiss the question.
    dialog.onclose = () => asking && !dialog.open && dialog.showModal();
    byId("key-form").onsubmit = (event) => {
      event.preventDefault();
      key.set(byId("key").value.trim());
      byId("key").value = "";
      asking = null;
      dialog.close();
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}
