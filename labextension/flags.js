// The lines that hold flags, in a cell or a file: shades them, and lets Ctrl-/ switch them off and on again.

import { packages } from "./host.js";
import { onKey } from "./keys.js";
import { CONTINUATION, MAGIC } from "./opencl.js";

const { Decoration, EditorView } = packages["@codemirror/view"];

const FLAG_LINE = Decoration.line({ class: "clmagic-flags" });
// One blank, comment or magic. Flags count only before the first line of code, as in clmagic/api/flags/grammar.py.
const BEFORE_CODE = /\s+|\/\/.*|\/\*[^]*?\*\/|(?:#.*\s*)*%%cl(?=\s|$).*/gy;

function flagLines({ doc }) {
  const lines = [...doc.sliceString(0, 20_000).matchAll(BEFORE_CODE)]
    .map((match) => ({ word: match[0], line: doc.lineAt(match.index + match[0].length) }))
    .filter(({ word, line }) => /\S/.test(word) && (CONTINUATION.test(word) || MAGIC.test(line.text)));
  return Decoration.set(lines.map(({ line }) => FLAG_LINE.range(line.from)));
}

/** The lines that are selected, less blank ones. A selection that ends at the start of a line leaves that line out. */
function selectedLines({ doc, selection }) {
  const numbers = new Set();
  for (const { from, to } of selection.ranges) {
    const last = doc.lineAt(Math.max(from, to - 1)).number;
    for (let number = doc.lineAt(from).number; number <= last; number++) numbers.add(number);
  }
  return [...numbers].map((number) => doc.line(number)).filter((line) => line.text.trim());
}

/**
 * CodeMirror would take a line of flags for a comment, strip its slashes, and later put them back with a space, as
 * `// cl:`. This makes it `// //cl:` instead, which CodeMirror's own command restores.
 */
function switchFlagsOff(view) {
  const lines = selectedLines(view.state);
  const has = (pattern) => lines.some((line) => pattern.test(line.text));
  if (view.state.readOnly || !has(CONTINUATION) || has(MAGIC)) return false;
  const indent = Math.min(...lines.map((line) => line.text.search(/\S/)));
  const changes = view.state.changes(lines.map((line) => ({ from: line.from + indent, insert: "// " })));
  view.dispatch({ changes, selection: view.state.selection.map(changes, 1) });
  return true;
}

export const flags = [
  EditorView.decorations.compute(["doc"], flagLines),
  onKey("Mod-/", switchFlagsOff),
];
