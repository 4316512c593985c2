"""Translate a command's `Access` into srt's settings, whose meaning differs between its systems."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from glob import glob
from typing import Any, NamedTuple

from branchwise.env.sandbox.base import Access, all_but, is_under, links_to, system_paths

# Not all of /System, which has the user's disk under Volumes, nor of /Library, which has keychains.
_MAC_SYSTEM = """
    /System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes /System/iOSSupport
    /Library/Apple /Library/Developer /Library/Fonts /Library/Frameworks /Library/Java /Library/Perl
    /Library/Python /Library/Ruby /Library/Preferences/.GlobalPreferences.plist
    /Library/Preferences/com.apple.dt.* /Library/Preferences/Logging /Applications/Xcode*.app
    /etc/bashrc /etc/man.conf /etc/paths* /etc/profile /etc/zprofile /etc/zshenv /etc/zshrc*
    /var/db/dyld /var/db/mds/system /var/db/timezone /var/db/xcode_select_link /var/select
    /opt/local
""".split()  # noqa: SIM905
_MAC_DATABASES = ("/opt/homebrew/var", "/usr/local/var", "/opt/local/var")
_MAC_DEVICES = (
    "/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/fd", "/dev/stdin", "/dev/stdout",
    "/dev/stderr", "/dev/tty", "/dev/dtracehelper", "/dev/autofs_nowait",
)  # fmt: skip
_MAC_LINKS = ("/etc", "/tmp", "/var")  # into /private
_PROXY_SETTINGS = "com.apple.SystemConfiguration.configd"  # which uv and urllib always ask for
_NETWORK_SERVICES = (
    "com.apple.SystemConfiguration.DNSConfiguration", "com.apple.dnssd.service",
    "com.apple.networkd", "com.apple.ocspd",
)  # fmt: skip
_SRT_TEMP = "/tmp/claude"  # srt lets every command write here
_WILDCARD = re.compile(r"[][*?]")


class Translation(NamedTuple):
    settings: dict[str, Any]
    hidden_links: Sequence[str]  # They lead to allowed paths, and must be made again inside.


def translated(access: Access, is_mac: bool) -> Translation:
    """Express an access in srt's terms, or raise `OSError` if that cannot be done."""
    system = [*system_paths(), *(path for each in _MAC_SYSTEM * is_mac for path in glob(each))]
    given = list(filter(os.path.exists, [*system, *access.readable, *access.writable]))
    allowed, writable = _real(given), _real(access.writable)
    links = sorted({link for path in (*given, *_MAC_LINKS) for link in links_to(path)})
    denials = [*access.denials(), *(_MAC_DATABASES if is_mac and "/" not in allowed else ())]
    denied = list(_denied(denials, allowed))
    if is_mac:  # Seatbelt judges real paths, and each link that is followed on the way to one.
        settings, hidden = _for_mac(access, [*allowed, *links], writable, denied), []
    else:
        settings = _for_linux(allowed, writable, denied)
        hidden = [link for link in links if link.count("/") > 1 and not _is_in(link, allowed)]
    settings["network"] |= {"allowedDomains": list(access.hosts), "deniedDomains": []}
    settings["filesystem"]["denyRead"] += [] if "/" in allowed else ["/"]
    temp = os.path.realpath(_SRT_TEMP)
    if (is_mac or os.path.exists(temp)) and not _is_in(temp, writable):
        settings["filesystem"]["denyWrite"] += all_but(temp, writable)
    return Translation(settings, hidden)


def _denied(denials: Iterable[str], allowed: Sequence[str]) -> Iterator[str]:
    """Yield the denials that matter, with nothing allowed inside. Seatbelt would deny that too."""
    for path in _real(path for path in denials if not os.path.islink(path)):
        if path not in allowed and _is_in(path, allowed):
            yield from all_but(path, allowed)


def _for_mac(
    access: Access, allowed: list[str], writable: list[str], denied: list[str]
) -> dict[str, Any]:
    inside = [f"{_pattern(path)}/**/*" for path in allowed if _WILDCARD.search(path)]
    return {
        "filesystem": {
            "allowRead": [*map(_pattern, allowed), *inside, *_MAC_DEVICES],
            "denyRead": list(map(_pattern, denied)),
            "allowWrite": [*map(_writable_on_mac, writable), "/dev/fd", "/dev/zero"],
            # srt lets no command rename or delete what leads to a denied path. Without these, one
            # could replace its own folder with a link, which we and later commands would follow.
            "denyWrite": [f"{path}/.branchwise-pin" for path in writable if _is_plain(path)],
        },
        "network": {
            "allowLocalBinding": True,
            "allowUnixSockets": writable,
            "allowMachLookup": [_PROXY_SETTINGS, *(_NETWORK_SERVICES if access.network else ())],
        },
        "allowPty": True,
        "enableWeakerNetworkIsolation": access.network or bool(access.hosts),  # to verify TLS
    }


def _writable_on_mac(path: str) -> str:
    return path if _is_plain(path) else _pattern(path) + ("/**/*" if os.path.isdir(path) else "")


def _for_linux(allowed: list[str], writable: list[str], denied: list[str]) -> dict[str, Any]:
    for path in writable:
        if not _is_plain(path):
            raise OSError(f"on Linux, srt cannot allow writes to {path}, for its *, ?, [ or ]")
    readable = [path for path in allowed if path not in writable]
    # srt mounts a readable folder over the writable ones in it, and those again if they are denied.
    covered = [path for path in writable if "/" not in allowed and _is_in(path, readable)]
    return {
        "filesystem": {
            "allowRead": list(map(_pattern, readable)),
            "denyRead": [*map(_pattern, denied), *covered],
            "allowWrite": writable,
            "denyWrite": [],
        },
        # The user's sockets are in folders that are hidden, or in another network namespace.
        "network": {"allowAllUnixSockets": True},
    }


def _pattern(path: str) -> str:
    """Spell a path for srt, which cannot escape a wildcard. `?` stands for each of those."""
    pattern = _WILDCARD.sub("?", path)
    if pattern != path and (others := set(glob(pattern, include_hidden=True)) - {path}):
        raise OSError(f"srt cannot tell {path} from {min(others)}, for its *, ?, [ or ]")
    return pattern


def _is_plain(path: str) -> bool:
    return not _WILDCARD.search(path)


def _real(paths: Iterable[str]) -> list[str]:
    return sorted({os.path.realpath(path) for path in paths if os.path.exists(path)})


def _is_in(path: str, folders: Iterable[str]) -> bool:
    return any(is_under(path, folder) for folder in folders)
