"""Which of the files that git lacks are shared with no flag."""

import os
import venv
from pathlib import Path

import pytest
from in_process import open_project
from support import git, repository, write

from branchwise.engine.tasks import block_on
from branchwise.env import products

ELF = b"\x7fELF\x02\x01"


def shared(ignored, code="", check="true", patterns="*\n", **commands):
    repository({"src/app.py": code, "tests/cases/a.txt": "", "README.md": "See 'notes/'."})
    write({".git/info/exclude": patterns} | ignored)
    project = block_on(open_project(check=check, **commands))
    return {share.path: share for share in project.shell.shares}


@pytest.mark.parametrize(
    ("file", "code", "path"),
    [
        ("env/pyvenv.cfg", "", "env"),
        (".direnv/python-3.11/pyvenv.cfg", "", ".direnv"),
        ("src/node_modules/a/a.js", "", "src/node_modules"),
        ("src/app.egg-info/PKG-INFO", "", "src/app.egg-info"),
        ("src/_version.py", "from ._version import version", "src/_version.py"),
        ("src/_fast.cpython-311-x86_64-linux-gnu.so", "import _fast", None),
        ("src/generated/api.py", "from .generated import api", "src/generated"),
        ("data/big.csv", "open('data/big.csv')", "data"),
        ("données/a.csv", 'ROOT / "données"', "données"),
        ("my data/a.csv", "cat 'my data'", "my data"),
        ("weights.bin", "load('weights.bin')", None),
        ("train.csv", "glob('*.csv')", None),
        ("tests/cases/big.bin", "os.listdir(HERE / 'cases')", None),
    ],
)
def test_what_the_project_needs_is_found(file, code, path):
    assert list(shared({file: "x"}, code)) == [path or file]


@pytest.mark.parametrize(
    ("file", "content", "code"),
    [
        ("notes/plan.txt", "", "# Some notes on this code"),
        ("dump.sql.gz", "", ""),
        ("private/a.txt", "", '{"private": true}'),
        ("src/local_settings.py", "DB = {'PASSWORD': 'Summer2024!'}", "import local_settings"),
        (".env", "A=1", "load('.env')"),
        ("config.yml", "password: hunter22", "load('config.yml')"),
        ("secrets/a.txt", "", "open('secrets/a.txt')"),
        ("src/local.py", "API_KEY = 'a1b2c3d4e5f6a7b8'", "import local"),
        ("src/__pycache__/app.pyc", "", "'__pycache__'"),
        ("src/app.o", ELF, "app.o"),
        ("clone/.git/HEAD", "", "'clone/'"),
        ("runs/one/journal.jsonl", "", ""),
        ("build/CMakeCache.txt", "", "'build/'"),
        ("program", ELF, "'./program'"),
    ],
)
def test_private_files_and_stale_products_are_not(file, content, code):
    assert shared({file: content}, code) == {}


def test_a_build_folder_is_shared_with_a_command_that_renews_it():
    files = {"build/CMakeCache.txt": "", "target/.rustc_info.json": "", "old/build.ninja": ""}
    assert list(shared(files, check="cmake --build build && cargo test")) == ["build", "target"]


def test_a_command_a_variable_or_a_committed_link_may_name_it(monkeypatch):
    monkeypatch.setenv("MODEL", os.path.abspath("weights/m"))
    os.symlink("store/a", "alias")
    files = dict.fromkeys(["inputs/a", "weights/m", "store/a", "in/a"], "")
    assert list(shared(files, check="run --from=inputs")) == ["inputs", "store", "weights"]


def test_credentials_in_shared_data_are_withheld():
    files = {"data/a.csv": "password,a", "data/deep/prod.env": "", "data/.aws/config": ""}
    assert set(shared(files, "'data'")["data"].withheld) == {"data/deep/prod.env", "data/.aws"}


def test_credentials_in_an_environments_settings_are_withheld():
    write({".gitignore": "env"})
    venv.create("env")
    files = {"env/pip.conf": "index-url = https://me:hunter22@host", "env/lib/credentials/a.py": ""}
    assert shared(files)["env"].withheld == ("env/pip.conf",)


def test_a_folder_that_only_happens_to_hold_ignored_files_stays_open_to_a_patch():
    files = {"src/export/__pycache__/a.pyc": "", "inputs/a.csv": ""}
    found = shared(files, "import src.export; 'inputs/'", patterns="*.pyc\n*.csv\n")
    assert list(found) == ["inputs/a.csv"]


def test_a_folder_with_only_a_placeholder_committed_is_shared_whole():
    write({"data/.gitkeep": ""})
    assert list(shared({f"data/{n}.bin": "" for n in range(3)}, "'data'")) == ["data"]


def test_a_submodules_generated_code_is_found(tmp_path):
    repository({"__init__.py": "import gen", ".gitignore": "gen.py"}, tmp_path / "library")
    git("init", "-q")
    git("submodule", "add", "-q", str(tmp_path / "library"), "lib")
    assert list(shared({"lib/gen.py": ""})) == ["lib/gen.py"]


def test_a_product_is_outdated_by_its_own_sources():
    write(
        {"web/package.json": '{"main": "dist/a.js", "scripts": {"build": "tsc"}}', "src/c.pyx": ""}
    )
    found = shared({"web/dist/a.js": "", "src/c.cpython-311.so": ELF}, "import c")
    assert [(share.kind, share.package) for share in found.values()] == [
        ("product", None), ("product", "web/"),
    ]  # fmt: skip
    for changed, paths in (
        ("web/src/a.ts", ["web/dist"]),
        ("web/a.test.ts", []),
        ("src/app.py", []),
    ):
        assert [each.path for each in products.outdated([*found.values()], [changed])] == paths


def test_a_setup_that_makes_the_environment_does_not_get_the_users():
    files = {".venv/pyvenv.cfg": "", "node_modules/a.js": ""}
    assert list(shared(files, setup="python -m venv .venv; npm ci")) == ["node_modules"]


def test_a_path_that_is_allowed_in_the_checkout_is_shared():
    repository({"a": ""})
    write({"logs/a": ""})
    project = block_on(
        open_project(env={"sandbox": "auto", "allow_write": (Path("logs").absolute(),)})
    )
    assert [project.shell.writes_through(share) for share in project.shell.shares] == [True]
