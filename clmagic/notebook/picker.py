"""The device picker, and its text form."""

from __future__ import annotations

import functools
from typing import Any

from IPython.display import display

from clmagic import text
from clmagic.notebook.page import Page
from clmagic.runtime import selection
from clmagic.runtime.devices import Device, devices


def listing() -> Page:
    chosen = selection.current().devices
    rows = [
        [
            "",
            "#",
            "Device",
            "Type",
            "Units",
            "Memory",
            "Largest array",
            "Local memory",
            "Largest group",
            "Platform",
        ]
    ]
    for index, device in enumerate(devices()):
        sizes = map(text.size, (device.memory, device.max_allocation, device.local_memory))
        mark = "*" if device in chosen else ""
        rows.append(
            [
                mark,
                str(index),
                device.name,
                device.kind,
                str(device.compute_units),
                *sizes,
                str(device.max_group_size),
                device.platform,
            ]
        )
    page = Page()
    page.table(rows, header=True, volatile=True)
    page.line("* is in use. Choose with `%cl_device SELECTOR`: an index, `cpu`, `gpu`, `all` or part of a name.")
    return page


def in_use() -> Page:
    page = Page()
    page.line(f"Using {text.volatile(' + '.join(f'{d.label} ({d.kind})' for d in selection.current().devices))}")
    return page


def _details(device: Device) -> list[list[str]]:
    features = [name for name, has in (("double", device.has_double), ("images", device.has_images)) if has]
    return [
        [
            device.kind,
            f"{text.count(device.compute_units, 'compute unit')}, {device.platform} {device.driver}",
        ],
        ["memory", f"{text.size(device.memory)}, at most {text.size(device.max_allocation)} in one array"],
        [
            "groups",
            f"up to {device.max_group_size} work-items and {text.size(device.local_memory)} of local memory",
        ],
        ["has", ", ".join(features) or "neither double nor images"],
    ]


class Picker:
    """Every `%cl_device` shows this one widget, so that all of them agree."""

    def __init__(self) -> None:
        import ipywidgets

        self._following = False
        self.choice = ipywidgets.SelectMultiple(layout={"width": "100%", "max_width": "44em"})
        self.details = ipywidgets.HTML()
        self.box = ipywidgets.VBox([self.choice, self.details])
        self.follow()
        self.choice.observe(self._chosen, "value")
        selection.listeners.append(self.follow)

    def follow(self) -> None:
        """Show the devices that are in use, whoever chose them."""
        chosen = selection.current().devices
        self._offered = list(dict.fromkeys([*devices(), *chosen]))
        options = tuple(
            (
                f"{index}: {d.name} ({d.kind}, {text.count(d.compute_units, 'unit')}, {text.size(d.memory)})",
                index,
            )
            for index, d in enumerate(self._offered)
        )
        self._following = True
        try:
            if options != self.choice.options:
                self.choice.options, self.choice.rows = options, min(max(len(options), 2), 8)
            self.choice.value = tuple(self._offered.index(device) for device in chosen)
        finally:
            self._following = False
        page = Page()
        for device in chosen:
            page.heading(device.label, "")
            page.table(_details(device))
        if len(self._offered) > 1:
            page.line(
                "Launches are split between these."
                if len(chosen) > 1
                else "Ctrl- or ⌘-click to split launches between devices."
            )
        self.details.value = page.bundle()["text/html"]

    def _chosen(self, change: Any) -> None:
        if self._following:
            return
        if change["new"]:
            selection.use([self._offered[index] for index in change["new"]])
        else:
            self.follow()

    def show(self) -> None:
        view = {"version_major": 2, "version_minor": 0, "model_id": self.box.model_id}
        display({**listing().bundle(), "application/vnd.jupyter.widget-view+json": view}, raw=True)


@functools.cache
def picker() -> Picker:
    return Picker()
