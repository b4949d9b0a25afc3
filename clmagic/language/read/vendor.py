"""Asks a driver about the macros that a source's #if lines test, where the front end's assumptions did not hold."""

from __future__ import annotations

import re

from clmagic.compiler import driver
from clmagic.compiler.source import File, Source
from clmagic.compiler.tokens import directives
from clmagic.language.read import prelude
from clmagic.language.read.pieces import BRANCHES
from clmagic.language.read.target import Target
from clmagic.runtime import quirks
from clmagic.runtime.session import Session

_START = "#define CLMAGIC_QUOTE(x) #x\n#define CLMAGIC_VALUE(x) CLMAGIC_QUOTE(x)\n"
# The marks are split, so that a log that repeats this line holds no answer there.
_QUESTION = '#ifdef {0}\n#pragma message("clmagic_" "macro {0} " CLMAGIC_VALUE({0}) " clmagic_" "end")\n#endif\n'
_ANSWER = re.compile(r"clmagic_macro (\w+) (.*?) ?clmagic_end")


def as_the_driver_has_it(session: Session, source: Source, target: Target) -> Target:
    """Return `target` with the driver's own definition of each macro that `source` tests."""
    tests = [each for file in source.files for each in directives(file.text) if each.name in BRANCHES]
    names = {word.text for test in tests for word in test.words if word.kind == "name"}
    names -= {"defined", *prelude.constants(target)}
    if not names:
        return target
    text = _START + "".join(map(_QUESTION.format, ["CLMAGIC_QUOTE", *sorted(names)]))
    options = tuple(option for option in source.options if option.startswith("-cl-"))
    defined = dict(_ANSWER.findall(driver.compile_once(session, Source((File("macros", text),), options)).log))
    if "CLMAGIC_QUOTE" not in defined:  # This driver does not log messages.
        return target
    # A macro that only renames a built-in function counts as defined, and its name stays in the text.
    defined |= {name: name for name, value in defined.items() if value == quirks.RENAMED + name}
    assumed = prelude.known_macros(target, source.options)
    corrections = {name: defined.get(name) for name in sorted(names) if defined.get(name) != assumed.get(name)}
    return target._replace(macros=tuple((dict(target.macros) | corrections).items()))
