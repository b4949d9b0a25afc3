// The language of a %%cl cell and of a .cl file: its tokens, indentation and comments.

import { packages } from "./host.js";

const { StreamLanguage } = packages["@codemirror/language"];
const { tags } = packages["@lezer/highlight"];

const words = (text) => new Set(text.split(/\s+/));
const KEYWORDS = words(`break case const continue default do else enum extern for goto if inline restrict return sizeof
  static struct switch typedef union volatile __attribute__`);
const QUALIFIER = /^(__)?(kernel|global|local|constant|private|generic|read_only|write_only|read_write)$/;
const TYPES = words(`void bool signed unsigned size_t ptrdiff_t intptr_t uintptr_t sampler_t event_t image1d_t image2d_t
  image3d_t image1d_array_t image1d_buffer_t image2d_array_t atomic_int atomic_uint atomic_float atomic_flag`);
const NUMERIC_TYPE = /^(u?(char|short|int|long)|half|float|double)(2|3|4|8|16)?$/;
const CONSTANT = /^(true|false|[A-Z][A-Z\d_]+)$/;
const TAKES_A_BODY = words("if else for while do");
const LABEL = /^(case|default)\b/;
const CLOSERS = { "(": ")", "[": "]", "{": "}" };

export const MAGIC = /^\s*%%cl(?=\s|$)/;
export const CONTINUATION = /^\s*\/\/cl:/;

function startState(part) {
  return {
    // This is "above" before a cell's %%cl line, "flags" in a line of flags, "head" in any other line before the first
    // code, and "body" from there on.
    part,
    inComment: false,
    inDirective: false,
    // Each open bracket: its closer, the indentation of its statement, the column that its contents line up at, the
    // `ifs` outside it, and the indentation of its latest `case` label.
    brackets: [],
    // The statement that has begun: the indentation of its start or latest `if` or loop, and whether it has a `?`.
    statement: null,
    // The indentation of each `if` that an `else` could still belong to, and whether the last token ended a statement.
    ifs: [],
    hasEnded: false,
  };
}

function token(stream, state) {
  if (stream.sol()) {
    if (state.part === "above" && stream.match(MAGIC)) {
      state.part = "flags";
      return "keyword";
    }
    if (state.part === "above") {
      stream.skipToEnd();
      return "comment";
    }
    if (state.part !== "body") {
      state.part = !state.inComment && stream.match(CONTINUATION) ? "flags" : "head";
      if (state.part === "flags") return "keyword";
    }
  }
  if (stream.eatSpace()) return null;
  if (state.part === "flags") return flagToken(stream);
  if (state.inComment || stream.match("/*")) {
    state.inComment = !stream.match(/^.*?\*\//);
    if (state.inComment) stream.skipToEnd();
    return "comment";
  }
  if (stream.match(/^\/\/.*/)) return "comment";
  state.part = "body";
  if (stream.match(/^#\s*\w*/)) {
    state.inDirective = true;
    return "keyword";
  }
  if (state.inDirective && stream.match(/^<[\w./-]+>/)) return "string";
  const style = codeToken(stream);
  if (!state.inDirective) follow(stream, state);
  return style;
}

/** A directive ends with its line, unless that ends in a backslash. */
function tokenOfLine(stream, state) {
  const style = token(stream, state);
  if (stream.eol() && !stream.string.endsWith("\\")) state.inDirective = false;
  return style;
}

function flagToken(stream) {
  const startsWord = /\s/.test(stream.string[stream.pos - 1]);
  if (startsWord && stream.match(/^#.*/)) return "comment";
  if (startsWord && stream.match(/^(--[a-z][\w-]*|-[DI]|-[a-z](?=\s|$))/)) return "operator";
  if (stream.match(/^("[^"]*"|'[^']*')/)) return "string";
  if (stream.match(/^\d[\w.]*/)) return "number";
  if (!stream.match(/^\w+/)) stream.next();
  return null;
}

function codeToken(stream) {
  if (stream.match(/^("(\\.|[^"\\])*"?|'(\\.|[^'\\])*'?)/)) return "string";
  if (stream.match(/^\.?\d([eEpP][+-]|[\w.])*/)) return "number";
  if (stream.match(/^[A-Za-z_]\w*/)) {
    const name = stream.current();
    if (KEYWORDS.has(name) || QUALIFIER.test(name)) return "keyword";
    if (TYPES.has(name) || NUMERIC_TYPE.test(name)) return "openclType";
    if (stream.match(/^\s*\(/, false)) return "openclCall";
    return CONSTANT.test(name) ? "atom" : "variableName";
  }
  return /[-+*/%=<>!&|^~?]/.test(stream.next()) ? "operator" : null;
}

/** Keep track of brackets and statements, for `indent`. */
function follow(stream, state) {
  const text = stream.current();
  const inner = state.brackets.at(-1);
  const inBlock = !inner || inner.isBlock;
  const statement = state.statement ?? { head: stream.indentation() };
  if (inBlock) followIfs(text, stream.indentation(), state);
  if (inner?.isBlock && !state.statement && LABEL.test(text)) {
    state.brackets[state.brackets.length - 1] = { ...inner, label: stream.indentation() };
  }
  if (Object.hasOwn(CLOSERS, text)) {
    const isBlock = text === "{";
    const isLast = stream.match(/^\s*($|\/[/*])/, false);
    const indent = isBlock && inBlock ? statement.head : stream.indentation();
    const column = isLast ? null : stream.column() + 1;
    state.brackets.push({ closer: CLOSERS[text], indent, isBlock, column, ifs: state.ifs });
    state.ifs = [];
    state.statement = isBlock ? null : statement;
  } else if (text === inner?.closer) {
    state.brackets.pop();
    state.ifs = inner.ifs;
    state.statement = inner.isBlock ? null : statement;
  } else if (inBlock && (text === ";" || text === "," || (text === ":" && !statement.asks))) {
    state.statement = null;
  } else if (inBlock && TAKES_A_BODY.has(text)) {
    state.statement = { ...statement, head: stream.indentation() };
  } else {
    state.statement = text === "?" ? { ...statement, asks: true } : statement;
  }
}

/** An `else` belongs to the latest `if` that has none, until another statement begins. */
function followIfs(text, indentation, state) {
  if (text === "else") state.ifs = state.ifs.slice(0, -1);
  else if (state.hasEnded && text !== ";") state.ifs = [];
  if (text === "if") state.ifs = [...state.ifs, indentation];
  state.hasEnded = text === ";" || text === "}";
}

function indent(state, textAfter, { unit }) {
  if (state.inComment || state.inDirective) return null;
  if (state.part !== "body") return 0;
  const inner = state.brackets.at(-1);
  if (inner && textAfter.startsWith(inner.closer)) return inner.indent;
  if (inner && !inner.isBlock) return inner.column ?? inner.indent + unit;
  if (!inner) return 0;
  if (state.statement) return state.statement.head + (textAfter.startsWith("{") ? 0 : unit);
  if (/^else\b/.test(textAfter) && state.ifs.length) return state.ifs.at(-1);
  if (inner.label !== undefined) return inner.label + (LABEL.test(textAfter) ? 0 : unit);
  return inner.indent + unit;
}

const PARSER = {
  name: "opencl",
  copyState: (state) => ({ ...state, brackets: [...state.brackets] }),
  token: tokenOfLine,
  indent,
  // The tags that Jupyter's themes have a colour for.
  tokenTable: { openclType: tags.standard(tags.variableName), openclCall: tags.propertyName },
  languageData: {
    commentTokens: { line: "//", block: { open: "/*", close: "*/" } },
    // One letter more, as in `elsewhere`, puts the line back.
    indentOnInput: /^\s*([{}]|else\w?|case |default:)$/,
    closeBrackets: { brackets: ["(", "[", "{", '"'] },
  },
};

export const openclCell = StreamLanguage.define({ ...PARSER, startState: () => startState("above") });
export const openclFile = StreamLanguage.define({ ...PARSER, startState: () => startState("head") });
