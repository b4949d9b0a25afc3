// Keeps the marks in open OpenCL C files true. A file has no kernel of its own, so it borrows that of a notebook.

import { hasClmagic, received, send } from "./comm.js";
import { MIME_TYPE } from "./file.js";
import { packages } from "./host.js";
import { showFailures, showSquiggles } from "./marks.js";

const { PathExt } = packages["@jupyterlab/coreutils"];

const PAUSE = 100; // The kernel is asked after this many milliseconds without a key.
const PATIENCE = 1000; // A kernel that has not answered after this many milliseconds is passed over.
const GONE = ["restarting", "autorestarting", "terminating", "dead"];

const viewOf = (file) => file.content.editor.editor;
const textOf = (file) => viewOf(file).state.doc.toString().replace(/^\ufeff/, "");
const isOpencl = (file) => file.content.model.mimeType === MIME_TYPE;
// A .h file stays C until a kernel says that an OpenCL program includes it.
const mayBeOpencl = (file) => isOpencl(file) || file.context.path.endsWith(".h");
const folderOf = (path) => PathExt.dirname(path);

/** Paths in messages are relative to the notebook's folder, since the kernel does not know the server's root. */
const pathFor = (session, file) => PathExt.relative(`/${folderOf(session.path)}`, `/${file.context.localPath}`);

export class FileChecker {
  #sessions;
  #files;
  #pause;
  #connections = new Map(); // While such a file is open, each notebook has a connection here, by its session's id.
  #canAnswer = new WeakMap(); // For a connection, this is a promise that holds until its kernel next runs a cell.
  #lastRun = new WeakMap(); // For a connection, this is the time at which its kernel last ran a cell.

  constructor(sessions, files) {
    this.#sessions = sessions;
    this.#files = files;
    sessions.runningChanged.connect(() => this.#connect());
    files.widgetAdded.connect(async (_, file) => {
      file.disposed.connect(() => this.#connect());
      await file.context.ready;
      file.content.model.mimeTypeChanged.connect(() => this.schedule(viewOf(file)));
      if (mayBeOpencl(file)) this.#ask(file);
    });
  }

  /** Call it when an editor is changed or entered. */
  schedule(view) {
    const file = this.#fileOf(view);
    if (!file || !mayBeOpencl(file)) return;
    clearTimeout(this.#pause);
    this.#pause = setTimeout(() => this.#ask(file), PAUSE);
  }

  /** Of the notebooks that have loaded clmagic and are free, this is the last to run a cell, or else the nearest. */
  async forEditor(view) {
    const file = this.#fileOf(view);
    if (!file) return undefined;
    this.#connect();
    const distance = (session) => pathFor(session, file).split("/").length;
    const lastRun = (session) => this.#lastRun.get(session) ?? 0;
    const sessions = [...this.#connections.values()].filter((session) => session.kernel);
    sessions.sort((one, other) => lastRun(other) - lastRun(one) || distance(one) - distance(other));
    const tooLate = new Promise((resolve) => setTimeout(resolve, PATIENCE, false));
    for (const session of sessions.filter((each) => !this.#canAnswer.has(each))) {
      const answer = hasClmagic(session.kernel);
      this.#canAnswer.set(session, answer);
      answer.then((hasIt) => hasIt && this.schedule(view)); // The answer may come too late for this call.
    }
    for (const session of sessions) {
      if (await Promise.race([this.#canAnswer.get(session), tooLate])) return session;
    }
  }

  #fileOf(view) {
    return this.#files.find((file) => !file.isDisposed && viewOf(file) === view);
  }

  #watched() {
    return this.#files.filter((file) => !file.isDisposed && mayBeOpencl(file));
  }

  #connect() {
    const running = this.#watched().length ? [...this.#sessions.running()].filter((model) => model.kernel) : [];
    for (const [id, session] of this.#connections) {
      if (running.some((model) => model.id === id)) continue;
      this.#connections.delete(id);
      this.#lose(session);
      session.dispose();
    }
    for (const model of running.filter(({ id }) => !this.#connections.has(id))) {
      const session = this.#sessions.connectTo({ model, kernelConnectionOptions: { handleComms: false } });
      this.#connections.set(model.id, session);
      session.iopubMessage.connect((_, message) => this.#hear(session, message));
      session.kernelChanged.connect(() => this.#lose(session));
      session.statusChanged.connect((_, status) => GONE.includes(status) && this.#lose(session));
      this.#askAgain();
    }
  }

  async #ask(file) {
    await this.#sessions.ready;
    const session = await this.forEditor(viewOf(file));
    if (file.isDisposed) return;
    if (!session?.kernel) return showSquiggles(viewOf(file), []);
    send(session.kernel, { text: textOf(file), path: pathFor(session, file), "is_opencl": isOpencl(file) });
  }

  #askAgain() {
    for (const file of this.#watched()) if (viewOf(file).hasFocus) this.schedule(viewOf(file));
  }

  #hear(session, message) {
    const { header, parent_header: parent, content } = message;
    const data = received(message);
    const files = data?.path ? this.#watched().filter((file) => pathFor(session, file) === data.path) : [];
    for (const file of files) this.#mark(file, data);
    // Only the connection that asks for a restart sees its status change.
    if (header.msg_type === "shutdown_reply") this.#lose(session);
    if (header.msg_type !== "status" || parent.msg_type !== "execute_request") return;
    this.#lose(session);
    this.#lastRun.set(session, Date.now());
    if (content.execution_state === "idle") this.#askAgain();
  }

  /** `text` is what the kernel read. If the file has been edited since, its findings are out of date. */
  async #mark(file, { kind, text, findings }) {
    const view = viewOf(file);
    if (!isOpencl(file)) file.content.model.mimeType = MIME_TYPE;
    await new Promise((resolve) => setTimeout(resolve)); // A language is applied asynchronously.
    if (file.isDisposed || (findings.length && textOf(file) !== text)) return;
    (kind === "failed" ? showFailures : showSquiggles)(view, findings);
  }

  #lose(session) {
    this.#canAnswer.delete(session);
    for (const file of this.#watched()) showSquiggles(viewOf(file), []);
  }
}
