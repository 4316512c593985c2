"""What --link and committed links may share among worktrees, where writes reach the user's copy."""

import os
from pathlib import Path

import pytest
from projects import improving, project
from scripted import Calls, answers_in, talking
from solve.patch.calc import solving, value
from support import refusal, result, write

from branchwise.engine.errors import InputError
from branchwise.engine.tasks import block_on
from branchwise.env import links, shares
from branchwise.repo.git.repository import Repository

ELF = b"\x7fELF\x02\x01"


def shared(*names):
    async def inspect():
        repository = await Repository.find(Path())
        files = await repository.files("HEAD")
        return links.shared(repository, files, shares.named(repository, files, names, []))

    return block_on(inspect())


def write_while_watched(paths, files, is_build=False):
    async def command():
        async with paths.watching(is_build):
            write(files)

    block_on(command())


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("data/target", {"data/target/a.csv": "1,2"}),
        ("obj/", {"obj/teapot.obj": "v 0 0 0"}),
        ("dist", {"dist/normal.npy": b"\x93NUMPY\0", "dist/__pycache__/load.pyc": b""}),
        ("build", {"build": ELF}),
        ("tools", {"tools/solver": ELF}),
    ],
)
def test_a_name_alone_makes_no_build_folder(name, files):
    project()
    write(files)
    assert [link.path for link in shared(name).links] == [name.rstrip("/")]


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("out/CMakeCache.txt", ""),
        ("target/release/app", ELF),
        ("build/classes/A.class", b"\xca\xfe\xba\xbe"),
        ("__pycache__/a.cpython-311.pyc", ""),
    ],
)
def test_a_folder_with_build_products_is_refused(file, content):
    project()
    write({file: content})
    with pytest.raises(InputError, match=f"shared build folder: it holds {file}"):
        shared(file.partition("/")[0])


def test_a_committed_link_is_judged_by_what_it_leads_to(tmp_path):
    write({"a.csv": "1,2"}, tmp_path / "elsewhere")
    os.symlink(tmp_path / "elsewhere", "target")
    project()
    with pytest.raises(InputError, match=r"a command wrote target/app\..*git rm target"):
        write_while_watched(shared(), {"target/app": ELF})
    with pytest.raises(InputError, match=r"it holds target/app\..*git rm target"):
        shared()


@pytest.mark.parametrize(
    ("file", "content", "is_build"),
    [
        ("out/app", "", True),
        ("dist/app", "", False),
        ("out/a", ELF, False),
        ("out/a.js", "", False),
    ],
)
def test_a_command_that_builds_through_a_link_is_stopped(file, content, is_build):
    project()
    os.mkdir(folder := file.partition("/")[0])
    with pytest.raises(InputError, match=f"shared build folder: a command wrote {file}"):
        write_while_watched(shared(folder), {file: content}, is_build)


def test_a_build_into_an_empty_linked_folder_is_refused_before_anything_is_spent(tmp_path):
    project()
    os.mkdir("out")
    flags = ["--link", "out", "--allow-write", "out", "--build", "cp value.txt out/app"]
    message = refusal(*improving(*flags, metric="cat out/app", agent=f"touch {tmp_path}/spent"))
    assert "a command wrote out/app" in message
    assert not (tmp_path / "spent").exists()


def test_data_that_a_command_writes_gets_one_warning(caplog):
    project()
    os.mkdir("logs")
    paths = shared("logs")
    write_while_watched(paths, {"logs/1.txt": ""})
    write_while_watched(paths, {"logs/2.txt": ""}, is_build=True)
    assert [message[:26] for message in caplog.messages] == ["A command wrote logs/1.txt"]


def test_caches_of_python_and_of_packages_are_no_build(caplog):
    project()
    write({"env/pyvenv.cfg": "", "node_modules/a/a.js": "", "lib/a.py": ""})
    caches = ["env/lib/a.py", "node_modules/.cache/a.js", "lib/__pycache__/a.pyc"]
    write_while_watched(shared("env", "node_modules", "lib"), dict.fromkeys(caches, ""), True)
    assert not caplog.messages


def linked_files(tmp_path):
    """Make files of every kind, and return their flags and a command that reads them all."""
    names = ["n.txt", ".env", "deep/er/n.txt", "mon café.txt", "slash.txt/", "alias", "far"]
    write(dict.fromkeys(names[:-2], "1\n") | {"behind": "1\n", "deep/er/private": "secret"})
    write({"outside": "1\n"}, tmp_path)
    os.symlink("behind", "alias")
    os.symlink(tmp_path / "outside", "far")
    reading = " ".join(f"'{name.rstrip('/')}'" for name in names)
    return [part for name in names for part in ("--link", name)], f"cat {reading}"


def test_the_confined_check_and_the_agent_get_copies_of_linked_files(serve, tmp_path):
    value(**{".gitignore": "private\n"})
    flags, reading = linked_files(tmp_path)
    commands = [reading, "echo 2 > n.txt", f"cat '{Path('deep/er/private').absolute()}'"]
    calls = [("run", {"command": command}) for command in commands]
    server = serve(talking(Calls([*calls, ("run", {"command": "echo 11 > value.txt"})]), "Done."))
    check = f"{reading} && sh check.sh"
    assert result(*solving(*server.flags, *flags, check=check, agent=None))["status"] == "solved"
    read, written, beside, _ = max(map(answers_in, server.requests), key=len)
    assert read.startswith("1\n" * 7)
    assert (written, Path("n.txt").read_text()) == ("[It exited with status 0.]", "1\n")
    assert "No such file" in beside or "Permission denied" in beside


def test_a_confined_metric_reads_linked_files_and_data_in_a_folder_named_target(tmp_path):
    project()
    flags, reading = linked_files(tmp_path)
    write({"data/target/a.csv": "1,2\n"})
    metric = f"{reading} data/target/a.csv > /dev/null && sh measure.sh"
    outcome = result(*improving("--confine", "--link", "data/target", *flags, metric=metric))
    assert outcome["best"]["score"] == 11
