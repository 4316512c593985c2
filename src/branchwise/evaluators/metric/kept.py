"""Copy the files that a winner's metric wrote, and --keep names, to `kept/` in the run's folder."""

import os
import stat
import zipfile
from collections.abc import Sequence
from pathlib import Path

from branchwise.repo.disk import remove
from branchwise.repo.paths import matcher

Stamps = dict[str, tuple[int, int]]


def stamps(root: Path, folder: str, globs: Sequence[str]) -> Stamps:
    """Map each plain file that matches to its time and size. No link is followed."""
    found = {}
    for top, _, names in os.walk(root):
        for path in (Path(top, name) for name in names):
            if stat.S_ISREG((facts := path.lstat()).st_mode):
                found[str(path.relative_to(root))] = facts.st_ctime_ns, facts.st_size
    matches = matcher(globs, folder, found)
    return {path: found[path] for path in found if matches(path) and ".git" not in Path(path).parts}


def pack(root: Path, folder: str, globs: Sequence[str], before: Stamps, archive: Path) -> None:
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as packed:
        for path, stamp in stamps(root, folder, globs).items():
            if stamp != before.get(path):
                name = os.fsencode(path.removeprefix(folder)).decode(errors="replace")
                packed.write(root / path, name)


def archive_of(run_dir: Path, node: int) -> Path:
    return run_dir / f"kept-{node}.zip"


def put_away(run_dir: Path, node: int) -> None:
    """Move `kept/` back into its node's archive, since a rejection may make it win again."""
    kept, archive = run_dir / "kept", archive_of(run_dir, node)
    if kept.exists() and not archive.exists():
        pack(kept, "", ["*"], {}, unfinished := archive.with_suffix(".part"))
        unfinished.rename(archive)
    remove(kept)


def unpack(run_dir: Path, node: int) -> list[str]:
    """Replace `kept/` by this node's files, and list them."""
    kept, archive = run_dir / "kept", archive_of(run_dir, node)
    if archive.exists():  # or else that is done
        remove(kept)
        with zipfile.ZipFile(archive) as packed:
            for member in packed.infolist():
                os.chmod(packed.extract(member, kept), member.external_attr >> 16 & 0o777)
        archive.unlink()
    return sorted(str(path.relative_to(kept)) for path in kept.rglob("*") if path.is_file())
