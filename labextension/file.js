// Makes a .cl file OpenCL C, which Jupyter would take for Common Lisp, and gives it Tab and Shift-Tab.

import { flags } from "./flags.js";
import { element, packages } from "./host.js";
import { onKey } from "./keys.js";
import { dots, marks } from "./marks.js";
import { openclFile } from "./opencl.js";

const { indentOnInput, LanguageSupport } = packages["@codemirror/language"];
const { StateEffect, StateField } = packages["@codemirror/state"];
const { EditorView, showTooltip } = packages["@codemirror/view"];

export const MIME_TYPE = "text/x-opencl-src";
const NAME = "OpenCL C";
// With this line before it, a file's text is a cell, which the kernel knows how to complete and explain.
const AS_CELL = "%%cl\n";

const setHelp = StateEffect.define();
const help = StateField.define({
  create: () => null,
  update(tooltip, { docChanged, effects, selection }) {
    const effect = effects.findLast((each) => each.is(setHelp));
    if (effect) return effect.value;
    return docChanged || selection ? null : tooltip;
  },
  provide: (field) => showTooltip.from(field),
});

/** A request about a place in a text. Jupyter counts characters, where JavaScript counts UTF-16 units. */
function requestAt(text, position) {
  return { code: AS_CELL + text, "cursor_pos": AS_CELL.length + [...text.slice(0, position)].length };
}

async function showHelp(view, kernels) {
  const { doc, selection } = view.state;
  const kernel = (await kernels.forEditor(view))?.kernel;
  const reply = await kernel?.requestInspect({ ...requestAt(doc.toString(), selection.main.head), "detail_level": 0 });
  if (!reply?.content.found || !view.state.selection.eq(selection) || view.state.doc !== doc) return;
  const dom = element("pre", "clmagic-tooltip clmagic-help", reply.content.data["text/plain"]);
  view.dispatch({ effects: setHelp.of({ pos: selection.main.head, create: () => ({ dom }) }) });
}

function hideHelp(view) {
  if (view.state.field(help)) view.dispatch({ effects: setHelp.of(null) });
  return false;
}

/** As in a cell, Shift-Tab takes back an indent if text is selected, or if only blanks lie before the cursor. */
function helpKeys(kernels) {
  function ask(view) {
    const { empty, head } = view.state.selection.main;
    const wantsHelp = empty && /\S/.test(view.state.sliceDoc(view.state.doc.lineAt(head).from, head));
    if (wantsHelp) showHelp(view, kernels);
    return wantsHelp;
  }
  return [
    help,
    onKey("Shift-Tab", ask),
    onKey("Escape", hideHelp),
    onKey("Tab", hideHelp),
    EditorView.domEventHandlers({ blur: (_, view) => hideHelp(view) }),
  ];
}

/** `kernels` finds the Jupyter kernel that answers for a file. */
export function addLanguage(app, languages, kernels) {
  languages.addLanguage({
    name: NAME,
    mime: MIME_TYPE,
    extensions: ["cl", "clh"],
    filename: /\.clh?$/i, // This is tried before any language's extensions, and Common Lisp has "cl" among its own.
    support: new LanguageSupport(openclFile, [indentOnInput(), flags, marks, dots, helpKeys(kernels)]),
  });
  app.docRegistry.addFileType({
    name: "opencl",
    displayName: NAME,
    extensions: [".cl", ".clh"],
    mimeTypes: [MIME_TYPE],
    icon: app.docRegistry.getFileType("text")?.icon,
  });
}

export function completionProvider(kernels) {
  return {
    identifier: "CompletionProvider:clmagic",
    rank: 600,
    isApplicable: ({ editor }) => Promise.resolve(editor?.model.mimeType === MIME_TYPE),
    async fetch({ text, offset }, { editor }) {
      const request = requestAt(text, offset);
      const kernel = (await kernels.forEditor(editor.editor))?.kernel;
      const content = (await kernel?.requestComplete(request))?.content;
      if (content?.status !== "ok") return { start: offset, end: offset, items: [] };
      const kinds = content.metadata._jupyter_types_experimental ?? [];
      const items = content.matches.map((label, index) => ({ label, type: kinds[index]?.type }));
      return { start: offset - (request.cursor_pos - content.cursor_start), end: offset, items };
    },
  };
}
