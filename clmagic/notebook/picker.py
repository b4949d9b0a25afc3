"""The device picker, and its text form."""

from __future__ import annotations

from typing import Any

from clmagic import text
from clmagic.display import blocks, markers
from clmagic.display.blocks import Block
from clmagic.display.document import bundle
from clmagic.errors import ClError
from clmagic.notebook.showing import Replaceable, show, widget_bundle
from clmagic.runtime import selection
from clmagic.runtime.devices import Device, devices

_COLUMNS = ["", "Device", "Type", "Units", "Memory", "Max array", "Local", "Max group", "Platform"]


def _platform(device: Device) -> str:
    return device.platform.replace("Portable Computing Language", "PoCL")


def listing() -> Block:
    chosen = selection.current().devices
    rows = [_COLUMNS]
    for index, device in enumerate(devices()):
        sizes = map(text.size, (device.memory, device.max_allocation, device.local_memory))
        name = [f"{index}{'*' if device in chosen else ''}", device.name, device.kind]
        rows.append([*name, str(device.compute_units), *sizes, str(device.max_group_size), _platform(device)])
    advice = "* is in use. Choose with `%cl_device SELECTOR`: an index, `cpu`, `gpu`, `all` or part of a name."
    return blocks.stack([blocks.varying(blocks.table(rows, header=True)), blocks.line(advice)])


def in_use() -> Block:
    names = " + ".join(f"{device.label} ({device.kind})" for device in selection.current().devices)
    return blocks.line(f"Using {markers.varying(names)}")


def _details(device: Device) -> list[list[str]]:
    features = [name for name, has in (("double", device.has_double), ("images", device.has_images)) if has]
    local = text.size(device.local_memory)
    return [
        ["type", f"{device.kind} with {text.count(device.compute_units, 'compute unit')}"],
        ["memory", f"{text.size(device.memory)}, at most {text.size(device.max_allocation)} in one array"],
        ["groups", f"up to {device.max_group_size} work-items and {local} of local memory"],
        ["driver", f"{_platform(device)} {device.driver}, with {' and '.join(features) or 'no double or images'}"],
    ]


class Picker:
    """Every `%cl_device` shows this one widget, so that all of them agree."""

    def __init__(self) -> None:
        import ipywidgets

        self._following = False
        self._outputs: Replaceable | None = None  # This is set when the picker is first shown.
        self._stored: dict[str, Any] = {}
        self.choice = ipywidgets.SelectMultiple(layout={"width": "auto", "max_width": "44em"})
        self.details = ipywidgets.HTML()
        self.box = ipywidgets.VBox([self.choice, self.details])
        self.follow()
        self.choice.observe(self._chosen, "value")
        selection.listeners.append(self.follow)

    def follow(self, *remarks: Block) -> None:
        """Show the devices that are in use, whoever chose them, in the widget and in what the notebook stores."""
        chosen = selection.current().devices
        self._offered = list(dict.fromkeys([*devices(), *chosen]))
        options = tuple(
            (f"{index}: {d.name} ({d.kind}, {text.count(d.compute_units, 'unit')}, {text.size(d.memory)})", index)
            for index, d in enumerate(self._offered)
        )
        self._following = True
        try:
            if options != self.choice.options:
                self.choice.options, self.choice.rows = options, min(max(len(options), 2), 8)
            self.choice.value = tuple(self._offered.index(device) for device in chosen)
        finally:
            self._following = False
        page = [block for device in chosen for block in (blocks.heading(device.label), blocks.table(_details(device)))]
        if len(chosen) > 1:
            page.append(blocks.line("Launches are split between these. For a launch that cannot be, click just one."))
        elif len(self._offered) > 1:
            page.append(blocks.line("Ctrl- or ⌘-click to split launches between devices."))
        self.details.value = bundle([*remarks, *page])["text/html"]
        if self._outputs and self._stored != (output := self._output()):
            self._stored = output
            self._outputs.display(output, update=True)

    def _chosen(self, change: Any) -> None:
        if self._following:
            return
        if not change["new"]:
            return self.follow()
        try:
            selection.use([self._offered[index] for index in change["new"]])
        except ClError as error:
            self.follow(blocks.remark("error", error.args[0]))

    def _output(self) -> dict[str, Any]:
        return widget_bundle(self.box, listing())

    def show(self) -> None:
        if not markers.in_kernel():
            show(listing())
            return
        self._outputs, self._stored = self._outputs or Replaceable(), self._output()
        self._outputs.display(self._stored)


_open: list[Picker] = []


def picker() -> Picker:
    """Return the notebook's only picker, or a new one if the notebook has closed its widgets."""
    if _open and _open[0].box.comm is None:
        selection.listeners.remove(_open.pop().follow)
    if not _open:
        _open.append(Picker())
    return _open[0]
