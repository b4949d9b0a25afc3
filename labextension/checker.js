// Keeps the marks in one notebook's cells true: asks the kernel after each pause, and takes back what is out of date.

import { magicLine } from "./cell.js";
import { hasClmagic, received, send } from "./comm.js";
import { codeCells } from "./host.js";
import { showFailures, showSquiggles } from "./marks.js";

const PAUSE = 100; // milliseconds without a key
const PATIENCE = 1000; // for an answer, after which the old squiggles go
const GONE = ["starting", "restarting", "autorestarting", "terminating", "dead", "unknown"];

const viewOf = (cell) => cell.editor?.editor;
const textOf = (cell) => cell.model?.sharedModel.getSource();

export class Checker {
  #panel;
  #pause;
  #patience;
  #canAnswer = null; // a promise, which holds until the kernel next runs a cell
  #turn = 0; // of the questions that wait for that, only the last is asked
  #asked = null; // the editor that it was about
  #running = new Set(); // the requests that the kernel is executing
  #failedBy = new WeakMap(); // for a marked cell, the id of the cell whose run failed

  constructor(panel) {
    this.#panel = panel;
    const session = panel.sessionContext;
    session.iopubMessage.connect((_, message) => this.#hear(message));
    session.kernelChanged.connect(() => this.#lose());
    session.statusChanged.connect((_, status) => GONE.includes(status) && this.#lose());
    session.connectionStatusChanged.connect((_, status) => status !== "connected" && this.#lose());
  }

  /** Call it when an editor is changed or entered. */
  schedule(view) {
    clearTimeout(this.#pause);
    this.#pause = setTimeout(() => this.#ask(view), PAUSE);
  }

  /** A new run takes the place of whatever the last one marked. */
  willRun(running) {
    for (const cell of codeCells(this.#panel)) {
      if (cell === running || this.#failedBy.get(cell) === running.model.id) {
        this.#failedBy.delete(cell);
        showFailures(viewOf(cell), []);
      }
    }
  }

  async #ask(view) {
    const kernel = this.#panel.sessionContext.session?.kernel;
    if (!kernel || this.#running.size || !magicLine(view.state.doc)) return showSquiggles(view, []);
    const turn = ++this.#turn;
    this.#patience ??= setTimeout(() => this.#clear(), PATIENCE);
    if (!(await (this.#canAnswer ??= hasClmagic(kernel)))) return this.#clear();
    if (turn !== this.#turn) return;
    this.#asked = view;
    send(kernel, { text: view.state.doc.toString() });
  }

  #hear(message) {
    const { header, parent_header: parent, content } = message;
    const data = received(message);
    if (data?.kind === "checked" && !data.path) this.#underline(data);
    if (data?.kind === "failed" && !data.path) this.#markFailure(data);
    if (header.msg_type !== "status" || parent.msg_type !== "execute_request") return;
    if (content.execution_state === "busy") {
      this.#running.add(parent.msg_id);
      this.#clear();
    } else {
      this.#running.delete(parent.msg_id);
      this.#canAnswer = null;
      const view = this.#panel.content.activeCell && viewOf(this.#panel.content.activeCell);
      if (view?.hasFocus) this.schedule(view);
    }
  }

  #underline({ text, findings }) {
    const view = this.#asked;
    if (this.#running.size || view?.state.doc.toString() !== text) return;
    this.#stopWaiting();
    showSquiggles(view, findings);
  }

  /** `text` is what the cell held when it ran. If it has been edited since, there is nothing to mark. */
  async #markFailure({ id, text, findings, by }) {
    const cell = codeCells(this.#panel).find((each) => each.model.id === id);
    if (!cell) return;
    this.#failedBy.set(cell, by);
    await cell.ready; // a cell has no editor until it is first in sight
    if (textOf(cell) === text && this.#failedBy.get(cell) === by) showFailures(viewOf(cell), findings);
  }

  #stopWaiting() {
    clearTimeout(this.#patience);
    this.#patience = undefined;
  }

  #clear() {
    this.#stopWaiting();
    for (const cell of codeCells(this.#panel)) showSquiggles(viewOf(cell), []);
  }

  #lose() {
    this.#running.clear();
    this.#asked = this.#canAnswer = null;
    this.#turn++;
    this.#clear();
  }
}
