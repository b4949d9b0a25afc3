"""Records what a release promises. In a checkout of it:  python tests/released/record.py FILE"""

import dataclasses
import inspect
import json
import re
import sys
from pathlib import Path

import nbformat

import clmagic
from clmagic.api.flags.table import FLAGS
from clmagic.notebook.magics import ClMagics

EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```output\n(.*?)^```$)?", re.DOTALL | re.MULTILINE)
COURSE_FILES = ("course.py", "kernels/logistic.cl", "kernels/logistic.h")
# Users are handed these, and never construct them.
RESULTS = (
    "Benchmark",
    "Device",
    "Inspection",
    "Kernel",
    "Launch",
    "Param",
    "Program",
    "Run",
    "Sweep",
    "Timings",
    "Tuning",
)


def parameters(function):
    """Each parameter's name, kind and default."""
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def members(kind):
    """A class's public names, with the parameters of those that are methods."""
    names = [
        *dir(kind),
        *(field.name for field in (dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ())),
    ]
    wanted = {name for name in names if name[0] != "_" and not hasattr(Exception, name)}
    wanted |= {"__call__"} & vars(kind).keys()
    if kind.__name__ not in RESULTS and inspect.isfunction(kind.__init__):
        wanted.add("__init__")
    found = {name: getattr(kind, name, None) for name in sorted(wanted)}
    return {name: parameters(member) if callable(member) else None for name, member in found.items()}


def surface():
    things = {name: getattr(clmagic, name) for name in clmagic.__all__}
    return {
        "functions": {name: parameters(thing) for name, thing in things.items() if inspect.isfunction(thing)},
        "classes": {name: members(thing) for name, thing in things.items() if inspect.isclass(thing)},
        "names": sorted(things),
        "flags": {name: [flag.long, bool(flag.takes), flag.repeats, flag.text] for name, flag in FLAGS.items()},
        "magics": {kind: sorted(table) for kind, table in ClMagics.magics.items()},
        "config": {name: trait.default_value for name, trait in ClMagics.class_traits(config=True).items()},
    }


def documented(everything):
    """The part of a `surface` that the user docs and the course of this checkout name. Only that is promised."""
    pages = [Path("README.md"), *Path("docs").glob("*.md"), *Path("notebooks").glob("*.*")]
    words = {word for page in pages if page.stem != "architecture" for word in re.findall(r"\w+", code_of(page))}
    classes = {
        name: {member: each for member, each in members.items() if member in words or member.startswith("__")}
        for name, members in everything["classes"].items()
    }
    return everything | {"classes": classes}


def code_of(page):
    """What a page sets as code, or all of a lesson's or a module's text."""
    if page.suffix == ".ipynb":
        return "\n".join(cell.source for cell in nbformat.read(page, as_version=4).cells)
    words = page.read_text("utf-8")
    return " ".join(re.findall(r"```.*?```|`[^`]+`", words, re.DOTALL)) if page.suffix == ".md" else words


def outcome(outputs):
    """What a lesson's cell did, in the terms that are API: its error, what it printed, and its exercise's mark."""
    printed = "".join(each["text"] for each in outputs if each.get("name") == "stdout")
    shown = [each["data"].get("text/plain", "") for each in outputs if "data" in each]
    return {
        "error": next((each["ename"] for each in outputs if each["output_type"] == "error"), None),
        "printed": re.sub("‹[^›]*›|\u2063[^\u2064]*\u2064", "", printed),
        "mark": next((mark for words in shown for mark in ("Passed", "Not yet") if words.startswith(mark)), None),
    }


def lesson(path):
    cells = nbformat.read(path, as_version=4).cells
    return [{"source": cell.source, **outcome(cell.outputs)} for cell in cells if cell.cell_type == "code"]


def examples(page):
    """Each example with the error that it raises, and with its output where that is the user's own printing."""
    found = []
    for source, output in EXAMPLE.findall(page.read_text("utf-8")):
        error = re.search(r"^(\w+(?:Error|Fault)): ", output, re.MULTILINE)
        printed = output if "print(" in source and not error else None
        found.append({"source": source, "error": error and error[1], "printed": printed})
    return found


if __name__ == "__main__":
    pages = {page.as_posix(): examples(page) for page in [Path("README.md"), *sorted(Path("docs").glob("*.md"))]}
    release = {
        "surface": documented(surface()),
        "pages": {name: cells for name, cells in pages.items() if cells},
        "lessons": {path.name: lesson(path) for path in sorted(Path("notebooks").glob("[0-9]*.ipynb"))},
        "files": {name: Path("notebooks", name).read_text("utf-8") for name in COURSE_FILES},
    }
    Path(sys.argv[1]).write_text(json.dumps(release, indent=1, ensure_ascii=False) + "\n", "utf-8")
