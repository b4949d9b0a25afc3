// The plugin, for JupyterLab 4 and Notebook 7. It adds the rest to every code cell, notebook and file editor.

import { followFirstLine } from "./cell.js";
import { Checker } from "./checker.js";
import { addLanguage, completionProvider } from "./file.js";
import { FileChecker } from "./file_checker.js";
import { addStyleSheet, packages } from "./host.js";
import { marks } from "./marks.js";
import { WidgetWatcher } from "./widgets.js";

const { EditorView } = packages["@codemirror/view"];
const { EditorExtensionRegistry, IEditorExtensionRegistry, IEditorLanguageRegistry } =
  packages["@jupyterlab/codemirror"];
const { ICompletionProviderManager } = packages["@jupyterlab/completer"];
const { IEditorTracker } = packages["@jupyterlab/fileeditor"];
const { INotebookTracker, NotebookActions } = packages["@jupyterlab/notebook"];

function activate(app, editorExtensions, languages, notebooks, files, completer) {
  const fileChecker = files && new FileChecker(app.serviceManager.sessions, files);
  const checkers = new WeakMap();
  const checkerAround = (node) => checkers.get(notebooks.find((panel) => panel.node.contains(node)));

  function watch(panel) {
    checkers.set(panel, new Checker(panel));
    new WidgetWatcher(panel);
  }

  const checkOnPause = EditorView.updateListener.of(({ docChanged, focusChanged, view }) => {
    if ((docChanged || focusChanged) && view.hasFocus) (checkerAround(view.dom) ?? fileChecker)?.schedule(view);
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
        : EditorExtensionRegistry.createImmutableExtension(checkOnPause),
  });
  if (fileChecker) {
    addLanguage(app, languages, fileChecker);
    completer?.registerProvider(completionProvider(fileChecker));
  }
  notebooks.forEach(watch);
  notebooks.widgetAdded.connect((_, panel) => watch(panel));
  NotebookActions.executionScheduled.connect((_, { notebook, cell }) => checkers.get(notebook.parent)?.willRun(cell));
}

export const plugin = {
  id: "clmagic:editor",
  description: "An editor that knows OpenCL C, for %%cl cells and .cl files.",
  autoStart: true,
  requires: [IEditorExtensionRegistry, IEditorLanguageRegistry, INotebookTracker],
  optional: [IEditorTracker, ICompletionProviderManager],
  activate,
};
