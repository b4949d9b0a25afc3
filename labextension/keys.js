// Key bindings that come before Jupyter's own. Notebook 7 handles a key before the editor sees it, so these are run
// from the window, which sees it earlier still.

import { packages } from "./host.js";

const { EditorView, keymap, runScopeHandlers } = packages["@codemirror/view"];

const SCOPE = "clmagic";

/** `run` takes the editor's view, and returns false to leave the key to Jupyter. */
export const onKey = (key, run) => keymap.of([{ key, run, scope: SCOPE }]);

globalThis.addEventListener("keydown", (event) => {
  const view = event.target.matches?.(".cm-content") && EditorView.findFromDOM(event.target.closest(".cm-editor"));
  if (view && runScopeHandlers(view, event, SCOPE)) {
    event.preventDefault();
    event.stopPropagation();
  }
}, true);
