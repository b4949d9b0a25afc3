"""A Jupyter kernel for one submission, held to limits on time and memory."""

from __future__ import annotations

import asyncio
import contextlib
import os
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager

from clmagic import text
from clmagic.display import markers

CELLS_IN_ALL = 10  # A whole submission may take this many times a cell's time limit.
STOPPED = "It was stopped at the time limit"
_POLL = 0.1  # A kernel's time and memory are measured at this interval, in seconds.
_GRACE = 5.0  # An interrupted cell has this many seconds to stop.
_START = 120.0
_LONGEST_ERROR = 4000
_LONGEST_SOCKET = 80  # The folder of a Unix socket can have this many characters.


class Limits(NamedTuple):
    """The seconds for one cell, and the bytes for the kernel and its children together."""

    seconds: float
    memory: float


class Ended(Exception):
    """The kernel can run nothing more, for the reason given."""


class LimitedKernel:
    def __init__(self, manager: AsyncKernelManager, client: Any, limits: Limits) -> None:
        self._manager, self._client, self._limits = manager, client, limits
        self._process = psutil.Process(manager.provisioner.pid)  # type: ignore[union-attr]
        self._family = {self._process}  # A child stays in this set after its parent has ended.
        self._deadline = time.monotonic() + CELLS_IN_ALL * limits.seconds

    async def run(self, source: str) -> str:
        """Run the code, and return its error, or "" if it ran to its end.

        Code that runs out of time is interrupted, and the kernel goes on if that stops it.
        """
        seconds, began = self._limits.seconds, time.monotonic()
        reply = asyncio.ensure_future(self._execute(source))
        try:
            if not await self._wait(reply, min(began + seconds, self._deadline)):
                if time.monotonic() > self._deadline:
                    raise Ended(f"the submission passed its limit of {CELLS_IN_ALL * seconds:g} s in all")
                await self._manager.interrupt_kernel()
                if not await self._wait(reply, time.monotonic() + _GRACE):
                    raise Ended(f"it ran past the time limit of {seconds:g} s, and an interrupt did not stop it")
                return f"{STOPPED} of {seconds:g} s."
        finally:
            reply.cancel()
        return reply.result()

    async def _execute(self, source: str) -> str:
        """The client's own `execute_interactive` blocks the event loop in older releases, and with it the limits."""
        request = self._client.execute(source, allow_stdin=False, stop_on_error=False)
        while True:
            message = await _answer(self._client.get_iopub_msg, request)
            if message["msg_type"] == "status" and message["content"]["execution_state"] == "idle":
                break
        content = (await _answer(self._client.get_shell_msg, request))["content"]
        if content["status"] == "ok":
            return ""
        words = f"{content.get('ename')}: {content.get('evalue')}"[:_LONGEST_ERROR]
        return words.translate(dict.fromkeys(map(ord, markers.INVISIBLE)))

    async def _wait(self, reply: asyncio.Future[Any], until: float) -> bool:
        while not (await asyncio.wait([reply], timeout=_POLL))[0]:
            if not await self._manager.is_alive():
                raise Ended("its Python process died")
            if self._memory() > self._limits.memory:
                raise Ended(f"it passed the memory limit of {text.size(self._limits.memory)}")
            if time.monotonic() > until:
                return False
        return True

    def _memory(self) -> int:
        total = 0
        for process in self._members():
            try:
                total += process.memory_info().rss
            except psutil.Error:
                self._family.discard(process)
        return total

    def _members(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            self._family.update(self._process.children(recursive=True))
        return list(self._family)

    def kill_children(self) -> None:
        for process in self._members():
            if process is not self._process:
                with contextlib.suppress(psutil.Error):
                    process.kill()


async def _answer(receive: Callable[[], Awaitable[dict[str, Any]]], request: str) -> dict[str, Any]:
    """Return the channel's next message that answers `request`."""
    while True:
        await asyncio.sleep(0)  # Without this, a flood of output would keep the limits from being enforced.
        message = await receive()
        if message["parent_header"].get("msg_id") == request:
            return message


@contextlib.asynccontextmanager
async def started(
    folder: Path, scratch: Path, environment: Mapping[str, str], limits: Limits
) -> AsyncIterator[LimitedKernel]:
    """Start a kernel of this Python, whatever a notebook names. It works in `folder`, and keeps files in `scratch`."""
    manager = AsyncKernelManager(
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), connection_file=str(scratch / "kernel.json")
    )
    if os.name == "posix" and len(str(scratch)) < _LONGEST_SOCKET:  # Over TCP, two kernels can pick one port.
        manager.transport, manager.ip = "ipc", str(scratch / "socket")
    private = dict.fromkeys(("TMPDIR", "TEMP", "IPYTHONDIR"), str(scratch))
    kernel = client = None
    try:
        await manager.start_kernel(
            cwd=str(folder),
            env={**environment, **private, "CLMAGIC_MARKING": "1", "CLMAGIC_CELL_LIMIT": str(limits.seconds)},
            extra_arguments=["--HistoryManager.enabled=False"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        client = manager.client()
        client.start_channels(stdin=True, hb=False, control=False)
        await client.wait_for_ready(timeout=_START)
        kernel = LimitedKernel(manager, client, limits)
        yield kernel
    finally:
        if kernel:
            kernel.kill_children()
        if client:
            client.stop_channels()
        if manager.has_kernel:
            await manager.shutdown_kernel(now=True)
