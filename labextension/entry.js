// What JupyterLab loads: a module federation container, written by hand so that nothing has to be built.
// The files stay out of a folder named `static`, which browsers would be told to keep for a year.

(() => {
  const PACKAGES = [
    "@codemirror/language",
    "@codemirror/state",
    "@codemirror/view",
    "@jupyterlab/codemirror",
    "@jupyterlab/completer",
    "@jupyterlab/coreutils",
    "@jupyterlab/fileeditor",
    "@jupyterlab/notebook",
    "@jupyterlab/services",
    "@lezer/highlight",
  ];
  const pluginUrl = new URL("plugin.js", globalThis.document.currentScript.src);
  const packages = {};
  let sharedScope;

  /** The application's own copy of a package, since CodeMirror works with only one. */
  async function borrow(name) {
    const versions = Object.values(sharedScope[name]);
    const factory = await (versions.find((each) => each.loaded) ?? versions[0]).get();
    packages[name] = factory();
  }

  globalThis._JUPYTERLAB ??= {};
  globalThis._JUPYTERLAB.clmagic = {
    packages,
    init(scope) {
      sharedScope = scope;
    },
    async get() {
      await Promise.all(PACKAGES.map(borrow));
      const { plugin } = await import(pluginUrl);
      return () => ({ __esModule: true, default: plugin });
    },
  };
})();
