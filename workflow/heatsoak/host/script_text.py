"""What the text of a script, or of a makefile, says about the code that it runs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

_COMMENT = re.compile(r"(^|\s)#.*", re.MULTILINE)
_IMPORT = re.compile(r"(?:^|[;:])[ \t]*(?:from|import)[ \t]+([\w., ]+)", re.MULTILINE)
_STARTS_CODE = re.compile(r"\b(subprocess|runpy|os\.(system|popen|exec\w+|spawn\w+)|exec(?=\())\b")
_STRING = re.compile(r"""(?s:"{3}.*?"{3}|'{3}.*?'{3})|(["'])(.*?)\1""")
_MODULE = re.compile(r"""(?:_module\(|python\S*(?: +-\w+)* +-m|["']-m["'],)[\s"']*(\w[\w.]*)""")
_FOLDER = re.compile(r"(?:\bcd|\bpushd|\s-C|--chdir)[ =]+(?:\$\(.*?\)/|\$\w+/)?([\w./+-]+)")
_ASSIGNMENT = re.compile(r"\b(\w+)(?:=| +[:?]?= *|[:?]= *)([^\s;&|]+)|\bfor (\w+) in ([^;\n]+)")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\}|\((\w+)\))")
_MAKE = re.compile(r"(^|[;&|])[\s@]*(g?make|\$\(MAKE\))(\s|$)", re.MULTILINE)


def without_comments(text: str) -> str:
    return _COMMENT.sub("", text)


def imports(python: str) -> list[str]:
    return re.findall(r"\w+", " ".join(_IMPORT.findall(python)))


def commands(python: str) -> str:
    """Its strings, one to a line, if it starts other code. Docstrings are left out."""
    code = without_comments(python)
    return "\n".join(x[1] for x in _STRING.findall(code)) if _STARTS_CODE.search(code) else ""


def modules(text: str) -> list[str]:
    """Those run by name, as with python -m or runpy."""
    return _MODULE.findall(without_comments(text))


def runs_make(shell: str) -> bool:
    return bool(_MAKE.search(shell))


def folders(shell: str) -> list[str]:
    """Those that it changes to."""
    return _FOLDER.findall(shell.replace('"', "").replace("'", ""))


def computed_words(shell: str, variables: Mapping[str, str]) -> set[str]:
    """Its glob patterns, and its words that hold variables, with each value filled in."""
    text = re.sub("[\"']", "", shell)
    values = defaultdict(set, {name: {value} for name, value in variables.items()})
    for name, value, counter, items in _ASSIGNMENT.findall(text):
        values[name or counter].update((value or items).split())
    words = re.findall(r"(?:\$\(\w+\)|[\w./+*?${}\[\]-])+", text)
    return {x for word in words if re.search(r"[$*?\[]", word) for x in _filled(word, values)}


def _filled(word: str, values: Mapping[str, Iterable[str]]) -> Iterator[str]:
    if not (variable := _VARIABLE.search(word)):
        yield word
        return
    name = variable[1] or variable[2] or variable[3]
    others = {key: x for key, x in values.items() if key != name}
    for value in values.get(name, ()):
        yield from _filled(word.replace(variable[0], value), others)
