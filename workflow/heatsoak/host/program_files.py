"""The files that a user's program consists of, found from its command line."""

import glob
import hashlib
import os
import re
import shlex
import shutil
import stat
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from heatsoak.host import libraries, script_text
from heatsoak.store.redaction import is_script
from heatsoak.store.work import Files

_INTERPRETER = re.compile(r"(python|pypy|perl|ruby|lua)[\d.]*|(ba|da|z|k|t?c)?sh|julia|Rscript")
_OUTPUT_FLAG = re.compile(r"-o|--?out[\w-]*")
_PYTHON_OPTION = re.compile(r"-[bBdEiIOPqsSuv]*([cm])(.*)", re.DOTALL)
_CHANGE_FOLDER = ("-C", "--chdir", "--directory")
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_PROGRAM_NAME = re.compile(r"(?![\d.]+$)\w[\w.+-]*")
_SOURCES = (".py", ".sh", ".bash", ".pl", ".rb", ".lua", ".jl", ".R")
_ELF = b"\x7fELF"
_ON_PATH = " on the PATH"
_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_SYSTEM = ("/usr/bin/", "/usr/sbin/", "/bin/", "/sbin/")
_SYSTEM_LIBRARIES = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")
"""They are part of the host, like its kernel. Nodes whose copies differ are still peers."""
_LONGEST_SCRIPT = 2**20
_LARGEST_READ = 2**30
"""A larger file is known by its size and time, since reading it would take long."""


class File(NamedTuple):
    path: str
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int

    @classmethod
    def at(cls, path: str) -> "File | None":
        """None unless it is a plain file."""
        with suppress(OSError, ValueError):
            found = os.stat(path)  # noqa: PTH116 (thrice as fast)
            if stat.S_ISREG(found.st_mode):
                times = (found.st_mtime_ns, found.st_ctime_ns)
                return cls(path, found.st_size, *times, found.st_ino)
        return None

    @property
    def is_code(self) -> bool:
        """By its name or first bytes, since some file systems mark every file as executable."""
        return self.path.endswith(_SOURCES) or self.runnable

    @property
    def runnable(self) -> bool:
        return _first_bytes(self).startswith((b"#!", _ELF))

    @property
    def digest(self) -> str:
        if self.size <= _LARGEST_READ:
            with suppress(OSError):  # a program may be executable and not readable
                return sha256(self)[:16]
        return f"{self.size} bytes of {self.mtime_ns}"


@lru_cache(maxsize=4096)
def _first_bytes(file: File) -> bytes:
    with suppress(OSError), Path(file.path).open("rb") as content:
        return content.read(len(_ELF))
    return b""


@lru_cache(maxsize=4096)
def sha256(file: File) -> str:
    with Path(file.path).open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


class Search:
    """Looks at each file once, so make a new one when files may have changed."""

    def __init__(self) -> None:
        self.paths: set[str] = set()
        """Every path that was looked for or found, since a rule may be able to make it."""
        self.missing: set[str] = set()
        """Those that are not there, though a run cannot do without them."""
        self.conda_files: dict[Path, str] = {}
        """By its folder, the file of each conda environment that heatsoak is to make."""
        self._file, self._on_path = cache(File.at), cache(self._find_on_path)
        self._used_by, self._module = cache(self._find_used_by), cache(self._find_module)
        self._libraries = cache(libraries.of)

    def files(self, words: Sequence[str], variables: Mapping[str, str]) -> dict[str, File]:
        """By a name that is the same on every host. `variables` are those that the command sets."""
        variables = dict(variables)
        found = self._named(words, variables)
        settings = tuple(variables.items())
        waiting: list[tuple[File, tuple[int, ...]]] = [(file, ()) for file in found.values()]
        while waiting:
            script, callers = waiting.pop()
            if script.inode not in callers:  # a script may name itself, by ever longer paths
                used = self._used_by(script, settings)
                callers = (*callers, script.inode)
                waiting += [(file, callers) for name, file in used.items() if name not in found]
                found |= used
        self.paths.update(file.path for file in found.values())
        found |= self._loaded_by(found.values(), variables)
        return found

    def digests(self, words: Sequence[str], variables: Mapping[str, str]) -> Files:
        return {name: file.digest for name, file in self.files(words, variables).items()}

    def _loaded_by(self, files: Iterable[File], variables: Mapping[str, str]) -> dict[str, File]:
        """The shared libraries of the compiled programs among these files."""
        search = variables.get("LD_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH", ""))
        paths = re.findall(r"[^:\s]*/[^:\s]+", variables.get("LD_PRELOAD", ""))
        for file in files:
            if not file.path.startswith(_SYSTEM) and _first_bytes(file) == _ELF:
                paths += self._libraries(file.path, search)
        own = (self._file(path) for path in paths if not path.startswith(_SYSTEM_LIBRARIES))
        return {f"the library {Path(file.path).name}": file for file in own if file}

    def _named(self, words: Sequence[str], variables: dict[str, str]) -> dict[str, File]:
        found: dict[str, File] = {}
        shells_folder = folder = python = program = ""
        for before, word in pairwise(["", *words, ";"]):
            key, _, value = word.rpartition("=")
            if word in (";", "&&", "||", "|", "&", ")"):
                if program == "make" and "-f" not in words:
                    found |= self._makefile(folder)
                folder, program = shells_folder, ""
            elif key in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH"):
                variables[key] = os.path.expandvars(value)
            elif program == "env" and key.isidentifier():
                variables[key] = value
            elif before == "cd":
                shells_folder = folder = _within(folder, word)
            elif program in ("env", "make") and (key or before) in _CHANGE_FOLDER:
                folder = _within(folder, value)
                continue
            elif is_script(before) and not python:
                found |= self._named(shell_words(word), variables)
                found |= self._computed(word, self._folders(word, [folder]), variables)
            elif python:
                own = variables.get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
                found |= self._after_python(before, word, (folder, *own.split(":")), python)
            if "/" in value:
                self.paths.add(_within(folder, value))
            named = self._on_path(word, variables.get("PATH"))
            near = self._file(_within(folder, word)) or self._file(_within(folder, value))
            if near and not near.path.startswith(_NOT_FILES):
                named = named | {near.path: near}
            if named and word.rpartition("/")[2].startswith(("python", "pypy")):
                python = next(iter(named.values())).path
            if program != "make" and any(file.runnable for file in named.values()):
                program = word.rpartition("/")[2]
            found |= named
        return found

    def _after_python(
        self, before: str, word: str, places: tuple[str, ...], python: str
    ) -> dict[str, File]:
        """What -m or -c runs. The option and its value may be one word or two."""
        apart = _PYTHON_OPTION.fullmatch(before)
        option = _PYTHON_OPTION.fullmatch(before + word if apart and not apart[2] else word)
        if not option:
            return {}
        if option[1] == "m":
            return self._module(option[2], places, python)
        return self._in_python(option[2], places, {})

    def _makefile(self, folder: str) -> dict[str, File]:
        files = (self._file(_within(folder, name)) for name in _MAKEFILES)
        return next(({file.path: file} for file in files if file), {})

    def _find_on_path(self, word: str, path: str | None) -> dict[str, File]:
        found = _PROGRAM_NAME.fullmatch(word) and shutil.which(word, path=path)
        file = self._file(found) if found else None
        return {word + _ON_PATH: file} if file else {}

    def _find_module(self, name: str, places: tuple[str, ...], python: str) -> dict[str, File]:
        """A module's file or a package's files: in these folders, or else in `python`'s own."""
        sites = Path(python).parent.parent.glob("lib/python*/*-packages") if python else ()
        for place in (*places, *sites) if re.fullmatch(r"\w[\w.]*", name) else ():
            stem = Path(place, *name.split("."))
            paths = [f"{stem}.py", *sorted(map(str, stem.rglob("*.py")))]
            if files := [file for file in map(self._file, paths) if file]:
                start = "." if place in places else place
                return {os.path.relpath(file.path, start): file for file in files}
        return {}

    def _find_used_by(self, script: File, settings: tuple[tuple[str, str], ...]) -> dict[str, File]:
        """What a Python script, a shell script or a makefile imports or runs."""
        makefile = script.path.endswith((*_MAKEFILES, ".mk"))
        if script.path.startswith(_SYSTEM):
            return {}
        try:
            with Path(script.path).open("rb") as content:
                start = content.readline(200)
                if not (makefile or start.startswith(b"#!") or script.path.endswith(_SOURCES)):
                    return {}
                text = (start + content.read(_LONGEST_SCRIPT)).decode(errors="replace")
        except OSError:
            return {}
        folder = os.path.dirname(script.path)  # noqa: PTH120
        if script.path.endswith(".py") or (start.startswith(b"#!") and b"python" in start):
            # Python looks beside a link's target. An absolute PYTHONPATH holds installed packages.
            own = re.findall(r"(?:^|:)([^/:][^:]*)", dict(settings).get("PYTHONPATH", ""))
            if (path := Path(script.path)).is_symlink():
                own.append(str(path.resolve().parent))
            return self._in_python(text, (folder, *own), dict(settings))
        if makefile or script.path.endswith((".sh", ".bash")) or re.match(rb"#!.*sh\b", start):
            return self._in_shell(script_text.without_comments(text), folder, dict(settings))
        return {}

    def _in_python(
        self, text: str, places: tuple[str, ...], variables: Mapping[str, str]
    ) -> dict[str, File]:
        strings = script_text.commands(text)
        # Most strings are prose, whose later words may happen to name programs on the PATH.
        first = set(re.findall(r"^ *(\S+)", strings, re.MULTILINE))
        found = {
            name: file
            for name, file in self._in_shell(strings, places[0], variables).items()
            if not name.endswith(_ON_PATH) or name.removesuffix(_ON_PATH) in first
        }
        for name in (*script_text.imports(text), *script_text.modules(text)):
            found |= self._module(name, places, "")
        return found

    def _in_shell(self, text: str, folder: str, variables: Mapping[str, str]) -> dict[str, File]:
        folders = self._folders(text, ["", folder])
        found = self._computed(text, folders, variables)
        for word in set(re.findall(r"[\w./+-]+", text)):
            found |= self._on_path(word, variables.get("PATH"))
            # The second is for a path from the script's own folder, as in "$here"/app.
            found |= self._code([word, _within(folder, word.lstrip("/"))])
            found |= self._code(_within(other, word) for other in folders[2:])
        for name in script_text.modules(text):
            found |= self._module(name, folders, "")
        for place in folders if script_text.runs_make(text) else ():
            found |= self._makefile(place)
        return dict(sorted(found.items()))

    @staticmethod
    def _folders(text: str, first: list[str]) -> tuple[str, ...]:
        """`first`, then each folder that the script may change to from there."""
        folders = list(first)
        for step in script_text.folders(text):
            reached = {os.path.normpath(_within(folder, step)) for folder in folders}
            folders += sorted(filter(os.path.isdir, reached - {".", *folders}))
        return tuple(folders)

    def _computed(
        self, text: str, folders: Sequence[str], variables: Mapping[str, str]
    ) -> dict[str, File]:
        """The code that a shell's variables and globs stand for. A bare * says too little."""
        return self._code(
            path
            for word in script_text.computed_words(text, variables)
            if re.search(r"\w", re.sub(r".*/|\[.*\]", "", word))
            for folder in folders
            for path in glob.glob(_within(glob.escape(folder), word))  # noqa: PTH207
        )

    def _code(self, paths: Iterable[str]) -> dict[str, File]:
        files = (self._file(path) for path in paths if not path.startswith(_NOT_FILES))
        return {file.path: file for file in files if file and file.is_code}


class Snapshot:
    """A program's files as they are before it starts."""

    def __init__(self, words: Sequence[str], variables: Mapping[str, str]) -> None:
        self._files = Search().files(words, variables)
        self._digests = {name: file.digest for name, file in self._files.items()}
        plain = [word for word in words if not word.startswith("-")]
        scripts = {
            word for before, word in pairwise(plain) if _INTERPRETER.fullmatch(Path(before).name)
        }
        outputs = {word for before, word in pairwise(words) if _OUTPUT_FLAG.fullmatch(before)}
        programs = {word for word in plain if word in self._files and self._files[word].runnable}
        self._started = (scripts | programs) - outputs

    def program(self) -> Files:
        """Call after the program ends. Leaves out the files that changed, which are its output.

        The programs and scripts that the command line starts always stay in.
        """
        return {
            name: self._digests[name]
            for name, file in self._files.items()
            if name in self._started or File.at(file.path) == file
        }


def _within(folder: str, name: str) -> str:
    return os.path.join(folder, name) if folder else name  # noqa: PTH118


@lru_cache(maxsize=64)
def shell_words(script: str) -> list[str]:
    lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return [os.path.expanduser(os.path.expandvars(word)) for word in lexer]  # noqa: PTH111
    except ValueError:
        return script.split()
