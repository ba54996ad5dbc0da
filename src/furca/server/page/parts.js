// Sorts a reply's tokens into runs of reasoning, text and calls.

// How far into a run its opening markup may reach, and how much text must match after it.
const MARKUP_TOKENS = 64;
const PROBE_CHARACTERS = 16;

/** A list of {part, pieces}. A piece is {index, text, isMarkup, isCode}, one for each token. */
export function runsOf(branch) {
  const pieces = piecesOf(branch.tokens);
  const runs = [];
  let held = [];
  for (const piece of pieces) {
    held.push(piece);
    const { part } = branch.tokens[piece.index];
    if (!part) continue;
    if (runs.at(-1)?.part !== part) runs.push({ part, pieces: [] });
    runs.at(-1).pieces.push(...held);
    held = [];
  }
  runs.forEach((run, number) => {
    const count =
      run.part === "call"
        ? Math.max(
            run.pieces.findIndex((piece) => piece.text.trim()),
            0,
          )
        : openingMarkup(run.pieces, branch[run.part]);
    for (const piece of run.pieces.slice(0, count)) piece.isMarkup = true;
    // What leads to the answer, such as </think>, reads better as the end of what it closes.
    if (number && run.part === "text") runs[number - 1].pieces.push(...run.pieces.splice(0, count));
  });
  for (const piece of held) piece.isMarkup = true;
  if (!runs.length) runs.push({ part: "text", pieces: [] });
  runs.at(-1).pieces.push(...held);
  return runs;
}

/** A character that spans tokens is shown in the last of them. */
export function piecesOf(tokens) {
  const decoder = new TextDecoder();
  let isMidCharacter = false;
  let ticks = "";
  let inFence = false;
  return tokens.map((token, index) => {
    let { text } = token;
    if (token.bytes) text = decoder.decode(Uint8Array.from(token.bytes), { stream: true });
    else if (isMidCharacter) text = decoder.decode() + text;
    isMidCharacter = !!token.bytes;
    const wasInFence = inFence;
    const stretches = (ticks + text).split("```");
    if (stretches.length % 2 === 0) inFence = !inFence;
    ticks = stretches.at(-1).match(/`*$/)[0];
    return { index, text, isMarkup: false, isCode: wasInFence || inFence };
  });
}

/** How many pieces come before those that spell `content`, as the server parsed it. */
function openingMarkup(pieces, content) {
  for (let count = 0; count < Math.min(pieces.length, MARKUP_TOKENS); count++) {
    const next = pieces.slice(count, count + PROBE_CHARACTERS).map((piece) => piece.text);
    if (count && next[0] && !next[0].trim()) continue;
    if (content.includes(next.join("").trim().slice(0, PROBE_CHARACTERS))) return count;
  }
  return 0;
}
