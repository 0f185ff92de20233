"""A text file of a user's or of another tool's."""

from pathlib import Path

from charset_normalizer import from_bytes

from heatsoak.errors import HeatsoakError


def read_text(path: Path, max_bytes: int = 2**27) -> str:
    """The file's text, without a byte order mark and with its line ends as they are."""
    with path.open("rb") as file:  # a pipe has no size to check beforehand
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise HeatsoakError(f"{path} is larger than {max_bytes >> 20} MiB; shorten or split it")
    # With a sample of one byte, only validity decides. A longer one may prefer Windows-1252 for
    # valid UTF-8, because of how the words look.
    match = from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "cp1252"], steps=1, chunk_size=1, threshold=99
    ).best()
    if match is None:
        raise HeatsoakError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")
    return str(match)
