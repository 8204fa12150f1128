// Pasted text has line breaks where its page was full, and where a line was meant to end. Only the latter are kept.

const STOP = /[.!?。！？]["'”’»」』)]*\s*$/;
const UNSPACED = /[\u3001-\u30ff\u3400-\u9fff\uff01-\uff9f]/; // Japanese and Chinese

export const endsWithStop = (text) => STOP.test(text);

/** Join the lines of each paragraph of `text`. A heading keeps its own, and so does each line of a list without stops. */
export function unwrap(text) {
  const lines = text.split(/[^\S\r\n]*(?:\r\n?|\n)[^\S\r\n]*/);
  const widest = lines.reduce((most, line) => Math.max(most, line.length), 0);
  const isProse = /[.!?](\s|$)|[。！？]/.test(text);
  const joined = lines.map((line, n) => {
    const next = lines[n + 1];
    if (next === undefined) return line;
    const goesOn = /^\p{Ll}/u.test(next);
    if (!line || !next || !(goesOn || (isProse && line.length > widest / 2))) return `${line}\n`;
    if (goesOn && /\p{L}[-\u00ad]$/u.test(line)) return line.slice(0, -1); // a word was broken
    return UNSPACED.test(line.at(-1)) && UNSPACED.test(next[0]) ? line : `${line} `;
  });
  return joined.join("");
}
