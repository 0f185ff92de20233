"""A program's own shared libraries are part of it."""

import subprocess
from pathlib import Path

import pytest
from support.known import compiled

from heatsoak.host.program_files import Search, Snapshot


def build(answer):
    Path("my libs").mkdir(exist_ok=True)
    compiled(f"int solve(void) {{ return {answer}; }}", Path("my libs/libsolve.so"))


@pytest.mark.parametrize(
    ("flags", "words", "variables"),
    [
        (["-Wl,-rpath,$ORIGIN/my libs"], ["./app"], {}),
        (["-Wl,-rpath,$ORIGIN/my libs"], ["sh", "run.sh"], {}),
        ([], ["taskset", "1", "./app"], {"LD_LIBRARY_PATH": "my libs"}),
        ([], ["env", "LD_LIBRARY_PATH=my libs", "./app"], {}),
    ],
)
def test_a_rebuilt_library_changes_the_program(fresh_folder, flags, words, variables):
    build(0)
    command = ["cc", "-o", "app", "-xc", "-", "-Lmy libs", "-lsolve", *flags]
    source = "int solve(void); int main(void) { return solve(); }"
    subprocess.run(command, input=source, text=True, check=True)
    Path("run.sh").write_text("./app\n")
    before = Search().digests(words, variables)
    assert Snapshot(words, variables).program() == before
    assert [name for name in before if ".so" in name] == ["the library libsolve.so"]
    build(1)
    after = Search().digests(words, variables)
    assert [name for name in before if before[name] != after[name]] == ["the library libsolve.so"]
