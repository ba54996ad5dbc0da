// Numbers and tokens, as people read them.

export function percent(logprob) {
  const value = 100 * Math.exp(logprob);
  if (value < 0.1) return "<0.1%";
  if (value > 99.9) return ">99.9%";
  return `${value.toFixed(1)}%`;
}

export function bytes(count) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), units.length - 1);
  const value = count / 1000 ** power;
  return `${value.toFixed(power && value < 10 ? 1 : 0)} ${units[power]}`;
}

export const plural = (count, noun, ending = "s") => `${count} ${noun}${count === 1 ? "" : ending}`;

/** A token on its own, with its white space made visible. */
export function spelled(text) {
  const marks = { " ": "·", "\n": "↵", "\t": "⇥" };
  return text.replace(/[ \p{Cc}]/gu, (character) => marks[character] ?? "�") || "∅";
}

/** A token that is not whole characters is spelled as its bytes. */
export function spelledToken({ text, bytes: raw }) {
  const hex = (byte) => `\\x${byte.toString(16).padStart(2, "0")}`;
  return raw ? raw.map(hex).join("") : spelled(text);
}

/** Without the space that starts most words, for where room is short. */
export const brief = (token) =>
  spelledToken({ ...token, text: token.text.replace(/^ (?=\S)/, "") });
