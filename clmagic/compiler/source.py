"""Holds a program's text, options and headers as one plain value, which any process can build."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import os
import shlex
import string
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyopencl

from clmagic import text
from clmagic.compiler.headers import headers
from clmagic.compiler.tokens import directives
from clmagic.errors import BuildError
from clmagic.runtime import system

SOURCE_LIMIT = 8 << 20
CELL = "<cell>"
STAGE_VARIABLE = "CLMAGIC_HEADER_STAGE"
# This has the effect of -w, which one driver would keep for all later builds: see runtime/quirks.py.
NO_WARNINGS = '#pragma clang diagnostic ignored "-Weverything"'

_PLAIN_IN_OPTIONS = frozenset(string.ascii_letters + string.digits + "_.+-")
PYOPENCL_HEADERS = Path(pyopencl.__file__).parent / "cl"
SHIPPED_HEADERS = Path(__file__).parent / "include"
LIBRARIES = SHIPPED_HEADERS.absolute(), PYOPENCL_HEADERS.absolute()
_HERE = Path()


@dataclass(frozen=True)
class File:
    """A File is the text of a program or of one header, as it was when it was read."""

    name: str
    text: str
    includes: tuple[tuple[int, int, int], ...] = ()  # Each is the start and end of a header's name, and its index.
    in_cell: bool = False  # Whether the text came from a header cell.
    path: Path | None = field(default=None, compare=False, repr=False)  # The absolute path, if it came from disk.


class Plain(NamedTuple):
    """The driver of `platform` compiles `source`, in place of the user's text, to run it without bounds checks."""

    platform: str
    source: Source


@dataclass(frozen=True, eq=False)
class Source:
    """A Source is everything that a build depends on. `files[0]` is the program, and the rest are its headers.

    Headers are read here and handed to the driver as copies, because drivers split `-I` paths at spaces,
    read only UTF-8, and miss edits. Two sources are equal if they have the same `digest`, so a cache may be keyed
    on either.
    """

    files: tuple[File, ...]
    options: tuple[str, ...] = ()
    preamble: tuple[str, ...] = ()  # These lines go before the text.
    search: tuple[str, ...] = ()  # The preprocessor searches these folders when an #include names a macro.
    folders: tuple[Path, ...] = ()  # The program's own folder comes first, then those that headers are looked for in.
    salt: str = field(default_factory=lambda: os.urandom(16).hex())
    plain: Plain | None = None  # This is set once the source has been built for a device.

    @property
    def text(self) -> str:
        return self.files[0].text

    @property
    def paths(self) -> tuple[Path, ...]:
        """Return the files on disk that it was read from."""
        return tuple([file.path for file in self.files if file.path])

    @functools.cached_property
    def computed_headers(self) -> tuple[File, ...]:
        """Return the headers that an #include of a macro reached. The first build adds them, at the end of `files`."""
        last = max([index for file in self.files for _, _, index in file.includes], default=0)
        return self.files[last + 1 :]

    @functools.cached_property
    def digest(self) -> str:
        """Return a hash of everything that decides what a driver compiles."""
        # Only the preprocessor can tell what an #include of a macro reads, so such a source never equals an older one.
        plain = self.plain and (self.plain.platform, self.plain.source.digest)
        identity = (self.files, self.options, self.preamble, self.search and self.salt, plain)
        return hashlib.blake2b(repr(identity).encode(errors="replace"), digest_size=12).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def changed(self, *, before: Sequence[str] = (), after: str = "", options: Sequence[str] = ()) -> Source:
        """Return the source with more lines before it, text after it, or options. Its plain build gets them too."""
        main, plain = dataclasses.replace(self.files[0], text=self.text + after), self.plain
        return dataclasses.replace(
            self,
            files=(main, *self.files[1:]),
            preamble=(*before, *self.preamble),
            options=(*self.options, *options),
            plain=plain and Plain(plain.platform, plain.source.changed(before=before, after=after, options=options)),
        )

    def compiled_on(self, platform: str) -> Source:
        """Return the source that this platform's driver is given.

        A text that was preprocessed for one suits no other.
        """
        return self.plain.source if self.plain and self.plain.platform == platform else self

    def has_edited_header_cell(self) -> bool:
        return any([file.in_cell and file.text != headers.get(file.name) for file in self.files])

    def refreshed(self) -> Source:
        """Return the source with its files and header cells read again, or this very object if none has changed."""
        if not self.folders:  # It came from a pickle, which carries its headers as text.
            return self
        main, computed = self.files[0], self.computed_headers
        main = dataclasses.replace(main, text=read_text(main.path)) if main.path else main
        files, search = _gather(main, self.folders[0], self.folders[1:])
        texts = [file.text for file in files] + [read_text(file.path) for file in computed if file.path]
        if texts == [file.text for file in self.files]:
            return self
        return Source(files, self.options, self.preamble, search, self.folders)

    def with_defines(self, defines: Mapping[str, object]) -> Source:
        options, preamble = _define(defines.items())
        return self.changed(before=preamble, options=options)

    def staged_path(self, index: int) -> Path:
        """Return the path to which a header is copied for the driver."""
        if self.files[index] in self.computed_headers:
            return self._mirrored(self.files[index].name)
        return Path(stage_folder(), self.digest, f"header{index}.h")

    def _mirrored(self, path: str) -> Path:
        """Return the place for an absolute path in a copy of the folder tree, which the driver searches first."""
        return Path(stage_folder(), self.digest, "tree", *Path(os.path.normpath(path)).parts[1:])

    def for_driver(self) -> tuple[str, list[str]]:
        """Return the text and options to compile, with the headers written where that text expects them."""
        texts = [self._relinked(file) for file in self.files]
        for index, header in enumerate(texts[1:], 1):
            path = self.staged_path(index)
            with _staging(stage_folder()):
                if not path.exists():
                    write_whole(path, header + "\n")
        mirrors = [str(self._mirrored(folder)) for folder in self.search if self._mirrored(folder).is_dir()]
        options = [*self.options, *(f"-I{_without_spaces(folder)}" for folder in (*mirrors, *self.search))]
        return "\n".join([*self.preamble, texts[0], ""]), options

    def _relinked(self, file: File) -> str:
        pieces, position = [], 0
        for start, end, index in file.includes:
            pieces += [file.text[position:start], f'"{self.staged_path(index).as_posix()}"']
            position = end
        return "".join([*pieces, file.text[position:]])


@functools.cache
def _own_stage() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="clmagic-", ignore_cleanup_errors=True)


def stage_folder() -> str:
    """Return the folder to which headers are copied.

    Workers share their parent's, so the driver's cache serves both.
    """
    with _staging(tempfile.tempdir or os.environ.get("TMPDIR") or "the temporary folder"):
        folder = os.environ.get(STAGE_VARIABLE) or _own_stage().name
    with _staging(folder):
        os.makedirs(folder, mode=0o700, exist_ok=True)  # The system may have cleaned it away while a notebook ran.
    return system.short_path(folder)  # On Windows it lies under the user's name, which may have spaces and accents.


@contextlib.contextmanager
def _staging(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BuildError(
            f"Headers are copied for the driver to {folder}, which cannot be written: {error.strerror or error}.\n"
            f"Make room there, or set {STAGE_VARIABLE} to another folder and restart Python."
        ) from None


def write_whole(path: Path, body: str) -> None:
    """Write a file so that other processes see all of it or none of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_text(body, encoding="utf-8", errors="replace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _without_spaces(folder: str) -> str:
    folder = system.short_path(folder)  # Windows lets only an administrator make a link.
    if not any(character.isspace() or character in "\"'" for character in folder):
        return folder
    link = Path(stage_folder(), f"folder-{uuid.uuid4().hex}")
    with _staging(str(link.parent)):
        link.symlink_to(folder, target_is_directory=True)
    return str(link)


def load(
    source: str | os.PathLike[str],
    options: str | Sequence[str] = "",
    defines: Mapping[str, object] | None = None,
    include_dirs: Iterable[str | os.PathLike[str]] = (),
    *,
    name: str = "<source>",
) -> Source:
    """Gather everything that a build depends on. A str is source text, and a Path is a file."""
    if isinstance(source, os.PathLike):
        home, main = Path(source).parent, File(os.fspath(source), read_text(Path(source)), path=Path(source).absolute())
    elif isinstance(source, str):
        if source.endswith(".cl") and len(source) < 300 and not any(mark in source for mark in (*"\n;{}#", "//")):
            raise BuildError(f"{source!r} is taken as source text. For a file, pass Path({source!r}).")
        _validate_size(len(source), "The source")
        home, main = _HERE, File(name, _plain_lines(source, "The source"))
    else:
        raise BuildError(f"The source must be a str or a Path, not {type(source).__name__}.")
    if isinstance(include_dirs, str | os.PathLike):
        include_dirs = [include_dirs]
    if defines is not None and not isinstance(defines, Mapping):
        raise BuildError(f"`defines` takes a dict such as {{'N': 64}}, not {text.brief(defines)}.")
    plain, macros, folders = _split_options(options or "")
    folders += [Path(folder).expanduser() for folder in include_dirs or ()]
    for folder in folders:
        if not os.path.isdir(folder):
            raise BuildError(f"The include folder {str(folder)!r} does not exist (looking from {Path.cwd()}).")
    define_options, preamble = _define([*macros, *(defines or {}).items()])
    files, search = _gather(main, home, [*folders, home, *LIBRARIES])
    own = home.absolute()
    places = (own, *[folder.absolute() for folder in folders], own, *LIBRARIES)
    return Source(files, (*plain, *define_options), tuple(preamble), search, places)


def is_shipped(header: Path) -> bool:
    """Tell whether a header comes with clmagic or with pyopencl."""
    return any(header.is_relative_to(folder) for folder in LIBRARIES)


def define_header(name: str, cell: str) -> None:
    """Make `#include "name"` read the text of `cell`, whose first line is line 2."""
    _validate_size(len(cell), "The header")
    headers.define(name, "\n" + _plain_lines(cell, "The header"))


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            _validate_size(os.fstat(file.fileno()).st_size, str(path))
            data = file.read(SOURCE_LIMIT)
    except (OSError, ValueError) as error:
        similar = text.near(path.name, os.listdir(path.parent)) if os.path.isdir(path.parent) else ""
        reason = getattr(error, "strerror", error)
        raise BuildError(f"{str(path)!r} cannot be read: {reason}.{similar}") from None
    if not data.strip(
        b"\xef\xbb\xbf\xfe\xff"
    ):  # The library would take a file with only a byte-order mark for a failure.
        return ""
    from bs4 import UnicodeDammit

    # Latin-1 has the five bytes that Windows-1252 lacks, so the library never has to guess.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup
    return _plain_lines(decoded or "", str(path))


def _plain_lines(body: str, what: str) -> str:
    if "\0" in body:
        raise BuildError(f"{what} holds NUL bytes, so it is not source text. Save it as UTF-8.")
    return body.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _validate_size(nbytes: int, what: str) -> None:
    if nbytes > SOURCE_LIMIT:
        raise BuildError(
            f"{what} is {nbytes:,} bytes long; the limit is {text.size(SOURCE_LIMIT)}. "
            "Pass large tables as array arguments."
        )


def _gather(main: File, home: Path, folders: Sequence[Path]) -> tuple[tuple[File, ...], tuple[str, ...]]:
    """Return `main` with every header that it might include, and the folders to search if an #include has a macro."""
    files, homes, computed = [main], [home], False
    indices: dict[Path | str, int] = {}
    total = len(main.text)
    for position, file in enumerate(files):  # The list grows as headers are found.
        includes = []
        for start, end in _header_names(file.text):
            computed |= file.text[start] not in '"<'
            wanted = file.text[start + 1 : end - 1].replace("\\", "/")
            places = {'"': [homes[position], *folders], "<": folders}.get(file.text[start], [])
            path = next((place / wanted for place in places if os.path.isfile(place / wanted)), None)
            # A header cell hides any file but the one beside a file that includes it.
            is_beside = path == homes[position] / wanted and not file.in_cell and not file.name.startswith("<")
            if file.text[start] == '"' and wanted in headers and not is_beside:
                path = None
            elif path is None:  # The compiler reports it, unless an #if skips the line.
                continue
            if (key := path.resolve() if path else wanted) not in indices:
                indices[key] = len(files)
                if path:
                    files.append(File(os.path.normpath(path), read_text(path), path=path.absolute()))
                else:
                    files.append(File(wanted, headers[wanted], in_cell=True))
                homes.append(path.parent if path else home)
                total += len(files[-1].text)
                _validate_size(total, "The source with its headers")
            includes.append((start, end, indices[key]))
        files[position] = dataclasses.replace(file, includes=tuple(includes))
    search = dict.fromkeys(str(folder.absolute()) for folder in (home, *folders)) if computed else ()
    return tuple(files), tuple(search)


def _header_names(body: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each #include's header name, which is in quotes, in angle brackets, or a macro."""
    for line in directives(body) if "include" in body else ():
        if line.name == "include" and line.words:
            first = line.words[0]
            if first.kind == "name" or (first.kind == "string" and first.text[0] == '"'):
                yield first.start, first.end
            elif first.text == "<" and (closing := body.find(">", first.start, line.end)) > 0:
                yield first.start, closing + 1


def _split_options(options: str | Sequence[str]) -> tuple[list[str], list[tuple[str, object]], list[Path]]:
    """Split build options into the plain ones, the -D macros and the -I folders."""
    if options and isinstance(options, str):
        lexer = shlex.shlex(options, posix=True)
        lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
        try:
            options = list(lexer)
        except ValueError:
            raise BuildError(f"The build options {options!r} have a quote that is never closed.") from None
    plain: list[str] = []
    macros: list[tuple[str, object]] = []
    folders: list[Path] = []
    words = iter(options)
    for word in words:
        if word[:2] not in ("-D", "-I"):
            plain.append(word)
        elif not (value := word[2:] or next(words, "")):
            raise BuildError(f"The build option {word} needs a value.")
        elif word[:2] == "-I":
            folders.append(Path(value).expanduser())
        else:
            name, equals, body = value.partition("=")
            macros.append((name, body if equals else None))
    return plain, macros, folders


def _define(macros: Iterable[tuple[str, object]]) -> tuple[list[str], list[str]]:
    """Return -D options for the macros that survive a driver's command line, and #define lines for the rest."""
    options, lines = [], []
    for name, value in dict(macros).items():
        body = "1" if value is None else str(int(value) if isinstance(value, bool | np.bool_) else value)
        if not isinstance(name, str) or not _is_macro_name(name) or "\n" in body or body.endswith("\\"):
            raise BuildError(f"Cannot define {name!r} as {text.brief(body)}: use a C name and one line.")
        if name.isidentifier() and body and _PLAIN_IN_OPTIONS.issuperset(body):
            options.append(f"-D{name}={body}")
        else:
            lines.append(f"#define {name} {body}")
    return options, lines


def _is_macro_name(name: str) -> bool:
    """Return whether this is a C name, perhaps with parameters, such as `N` or `AT(x, y)`."""
    head, opening, rest = name.partition("(")
    has_parameters = rest.endswith(")") and (_PLAIN_IN_OPTIONS - set("+-") | set(", ")).issuperset(rest[:-1])
    return head.isascii() and head.isidentifier() and (has_parameters or not opening)
