// The comm to clmagic/notebook/editor.py.
// Neither side announces it, so a kernel without clmagic, or a front end without this, has nothing to complain of.

import { packages } from "./host.js";

const { KernelMessage } = packages["@jupyterlab/services"];

const NAME = "clmagic.editor"; // of its target, and its id
const VERSION = 1;

/** The ids of a kernel's comms, once it is free to answer. Null if it goes away first. */
export async function commIds(kernel, target) {
  try {
    const reply = await kernel.requestCommInfo({ "target_name": target });
    return Object.keys(reply.content.comms ?? {});
  } catch {
    return null;
  }
}

export async function hasClmagic(kernel) {
  return Boolean((await commIds(kernel, NAME))?.includes(NAME));
}

/** It goes to the main shell, and so never meets a cell that is running. */
export function send(kernel, data) {
  const content = { "comm_id": NAME, data: { version: VERSION, ...data } };
  const message = { msgType: "comm_msg", channel: "shell", session: kernel.clientId, content };
  kernel.sendShellMessage(KernelMessage.createMessage(message), false, true).done.catch(() => {});
}

/** What an IOPub message brings from clmagic, if anything. */
export function received({ header, content }) {
  const isOurs = header.msg_type === "comm_msg" && content.comm_id === NAME && content.data.version === VERSION;
  return isOurs ? content.data : null;
}
