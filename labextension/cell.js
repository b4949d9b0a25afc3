// Makes an editor speak OpenCL C for as long as it holds a %%cl cell.

import { flags } from "./flags.js";
import { packages } from "./host.js";
import { dots, tooltipsOutside } from "./marks.js";
import { openclCell } from "./opencl.js";

const { indentOnInput } = packages["@codemirror/language"];
const { Compartment, EditorState, Prec } = packages["@codemirror/state"];

// Blank lines and comments may stand above the magic. clmagic/notebook/layout.py has the same rule.
const ABOVE = /^((?:[ \t]*(?:(?:\/\/|#).*|\/\*(?:[^*]|\*(?!\/))*\*\/[ \t]*)?\n)*)[ \t]*%%cl(?=\s|$)/;

/** The line that starts with %%cl, or null in any other cell. */
export function magicLine(doc) {
  const match = ABOVE.exec(doc.sliceString(0, 10_000));
  return match && doc.lineAt(match[1].length);
}

/** Without its %%cl line the cell is Python, so a selection that takes that line in is commented as Python is. */
function commentsOfWholeCell(state) {
  return state.selection.main.from <= magicLine(state.doc)?.to ? [{ commentTokens: { line: "#" } }] : [];
}

const OPENCL = [
  Prec.highest([EditorState.languageData.of(commentsOfWholeCell), openclCell]),
  indentOnInput(),
  tooltipsOutside,
  flags,
  dots,
];

/** `text` is what the editor holds at first. */
export function followFirstLine(text) {
  const language = new Compartment();
  return [
    language.of(ABOVE.test(text) ? OPENCL : []),
    EditorState.transactionExtender.of((transaction) => {
      const isOpencl = magicLine(transaction.newDoc) !== null;
      const wasOpencl = language.get(transaction.startState) === OPENCL;
      return isOpencl === wasOpencl ? null : { effects: language.reconfigure(isOpencl ? OPENCL : []) };
    }),
  ];
}
