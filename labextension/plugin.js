// The plugin, for JupyterLab 4 and Notebook 7. It adds the rest to every code cell and notebook.

import { followFirstLine } from "./cell.js";
import { Checker } from "./checker.js";
import { addStyleSheet, packages } from "./host.js";
import { marks } from "./marks.js";
import { WidgetWatcher } from "./widgets.js";

const { EditorView } = packages["@codemirror/view"];
const { EditorExtensionRegistry, IEditorExtensionRegistry } = packages["@jupyterlab/codemirror"];
const { INotebookTracker, NotebookActions } = packages["@jupyterlab/notebook"];

function activate(_app, editorExtensions, notebooks) {
  const checkers = new WeakMap();
  const checkerAround = (node) => checkers.get(notebooks.find((panel) => panel.node.contains(node)));

  function watch(panel) {
    checkers.set(panel, new Checker(panel));
    new WidgetWatcher(panel);
  }

  const checkOnPause = EditorView.updateListener.of(({ docChanged, focusChanged, view }) => {
    if ((docChanged || focusChanged) && view.hasFocus) checkerAround(view.dom)?.schedule(view);
  });

  addStyleSheet(new URL("style.css", import.meta.url));
  editorExtensions.addExtension({
    name: "clmagic",
    factory: ({ model }) =>
      model.type === "code"
        ? EditorExtensionRegistry.createImmutableExtension([
          followFirstLine(model.sharedModel.getSource()),
          marks,
          checkOnPause,
        ])
        : null,
  });
  notebooks.forEach(watch);
  notebooks.widgetAdded.connect((_, panel) => watch(panel));
  NotebookActions.executionScheduled.connect((_, { notebook, cell }) => checkers.get(notebook.parent)?.willRun(cell));
}

export const plugin = {
  id: "clmagic:editor",
  description: "An editor that knows OpenCL C, for %%cl cells.",
  autoStart: true,
  requires: [IEditorExtensionRegistry, INotebookTracker],
  activate,
};
