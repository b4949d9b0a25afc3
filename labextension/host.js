// The page, and the packages that entry.js borrowed from the application.

export const { packages } = globalThis._JUPYTERLAB.clmagic;

/** Children that are strings stay text. */
export function element(tag, className, ...children) {
  const node = globalThis.document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/** The nodes of a sentence, with what stands in `backticks` set as code. */
export function sentence(words) {
  return words.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? element("code", "", part) : part));
}

export function addStyleSheet(url) {
  globalThis.document.head.append(Object.assign(element("link", ""), { rel: "stylesheet", href: url }));
}

export function codeCells(panel) {
  return panel.content.widgets.filter((cell) => cell.model?.type === "code");
}
