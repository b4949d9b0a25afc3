// Keeps the widgets of a notebook that uses clmagic honest: those whose kernel is gone say so, an error in a callback
// shows beside its widget, and clmagic's pictures and picker are still redrawn after a reload.

import { commIds } from "./comm.js";
import { codeCells, element } from "./host.js";

const VIEW = "application/vnd.jupyter.widget-view+json";
const OUT_OF_DATE = "Out of date: the kernel that these controls belonged to has ended. Run the cell again.";
const ENDED = ["restarting", "autorestarting", "dead"];
// deno-lint-ignore no-control-regex
const COLOUR_CODES = /\x1b\[[\d;]*m/g;

export class WidgetWatcher {
  #panel;
  #touched = null; // the output that was last clicked or typed in
  #error = null;
  #captured = null; // the request whose errors an Output widget is showing
  #loaded = new Map(); // the outputs that came from the file, by their display id

  constructor(panel) {
    this.#panel = panel;
    panel.context.ready.then(() => this.#listLoaded());
    const session = panel.sessionContext;
    session.ready.then(() => this.#findStale());
    session.kernelChanged.connect(() => session.isReady && this.#findStale());
    session.connectionStatusChanged.connect((_, status) => status === "connected" && this.#findStale());
    session.statusChanged.connect((_, status) => {
      if (ENDED.includes(status)) this.#outputs().forEach((output) => setStale(output, true));
      if (status === "starting") this.#findStale();
    });
    session.iopubMessage.connect((_, message) => this.#hear(message));
    for (const type of ["pointerdown", "keydown", "change"]) {
      panel.node.addEventListener(
        type,
        ({ target }) => (this.#touched = target.closest(".jp-OutputArea-output")),
        true,
      );
    }
  }

  #usesClmagic() {
    return codeCells(this.#panel).some((cell) => cell.model.sharedModel.getSource().includes("clmagic"));
  }

  /** The outputs that show a widget. Where a notebook saves its widgets' state, only clmagic's own. */
  #outputs() {
    const isEvery = this.#usesClmagic() && !this.#panel.model?.getMetadata("widgets");
    return codeCells(this.#panel).flatMap(({ outputArea }) =>
      outputArea.widgets
        .map(({ node }, index) => ({ node, model: outputArea.model.get(index) }))
        .filter(({ model }) => model?.data[VIEW] && (isEvery || String(model.data["text/html"]).includes("clmagic")))
    );
  }

  async #findStale() {
    await this.#panel.context.ready;
    const outputs = this.#outputs(); // before asking, since the answer knows nothing of later ones
    const kernel = this.#panel.sessionContext.session?.kernel;
    const alive = kernel && outputs.length ? await commIds(kernel, "jupyter.widget") : [];
    if (alive) outputs.forEach((output) => setStale(output, !alive.includes(output.model.data[VIEW].model_id)));
  }

  #hear({ header, parent_header: parent, content }) {
    if (header.msg_type === "update_display_data" && content.metadata?.clmagic) this.#replace(content);
    if (parent.msg_type !== "comm_msg") return;
    if (content.data?.state?.msg_id) this.#captured = content.data.state.msg_id;
    if (content.execution_state === "busy" && this.#touched?.contains(this.#error)) this.#error.remove();
    if (header.msg_type === "error" && parent.msg_id !== this.#captured && this.#usesClmagic()) {
      this.#error?.remove();
      this.#error = element("pre", "clmagic-callback-error", content.traceback.join("\n").replace(COLOUR_CODES, ""));
      this.#touched?.append(this.#error);
    }
  }

  /** Jupyter updates only the outputs that were made since the page was loaded. This finds the others by metadata. */
  #replace({ data, metadata }) {
    for (const model of this.#loaded.get(metadata.clmagic.display_id) ?? []) {
      if (!model.isDisposed) model.setData({ data, metadata });
    }
  }

  #listLoaded() {
    for (const { model: { outputs } } of codeCells(this.#panel)) {
      for (let index = 0; index < outputs.length; index++) {
        const id = outputs.get(index).metadata.clmagic?.display_id;
        if (id) this.#loaded.set(id, [...(this.#loaded.get(id) ?? []), outputs.get(index)]);
      }
    }
  }
}

/** Only the page changes: the notebook keeps what it stored. */
function setStale({ node }, isStale) {
  node.classList.toggle("clmagic-stale", isStale);
  node.querySelector(".clmagic-stale-note")?.remove();
  if (isStale) node.append(element("div", "clmagic-stale-note", OUT_OF_DATE));
}
