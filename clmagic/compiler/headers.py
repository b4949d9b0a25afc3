"""Keeps the headers that `%%cl --header` defines, which no file holds."""

from __future__ import annotations

from clmagic import text
from clmagic.errors import BuildError
from clmagic.runtime.settings import changes


class Headers(dict[str, str]):
    """Maps each header's name to its text. `edits` rises whenever one changes."""

    edits = 0

    def define(self, name: str, body: str) -> None:
        if not name or not all(character.isalnum() or character in "_-./" for character in name):
            raise BuildError(f"{text.brief(name)} cannot name a header. Use letters, digits and _-./, as in `common`.")
        if self.get(name) != body:
            self[name] = body
            self.edits += 1
            changes.count += 1


headers = Headers()
