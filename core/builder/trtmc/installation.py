"""What this installation of trtmc has. Importing this loads nothing heavy."""

from dataclasses import dataclass
from pathlib import Path

import trtmc
from trtmc.errors import Error
from trtmc.libraries import locate_libraries
from trtmc.options import BACKENDS


@dataclass(frozen=True)
class FamilyInfo:
    name: str
    description: str
    library: Path | None
    """None if its runtime has not been compiled."""


@dataclass(frozen=True)
class BackendInfo:
    name: str
    usable: bool
    detail: str
    """What it would run on, or why it cannot."""


def list_families() -> list[FamilyInfo]:
    """Every family by name, those on TRTMC_FAMILY_PATH included."""
    from trtmc import _runtime
    from trtmc.discovery import families

    found = []
    for family in families():
        file = f"libtrtmc_model_{family.name}.so"
        paths = (folder / file for folder in (_runtime.library_folder(), family.folder))
        found.append(
            FamilyInfo(family.name, family.summary, next(filter(Path.exists, paths), None))
        )
    return found


def list_backends() -> list[BackendInfo]:
    """Every backend by name, and whether it can run on this machine."""
    from trtmc import _runtime
    from trtmc.backends.gpus import gpu_of

    found = []
    for name in BACKENDS[1:]:  # the first is `auto`
        if not (_runtime.library_folder() / f"libtrtmc_backend_{name}.so").exists():
            found.append(BackendInfo(name, False, "trtmc was installed without this backend"))
            continue
        status = _runtime.probe_backend(name)
        usable, detail = status.usable, status.detail
        if usable and status.sm:
            try:
                gpu_of(status.sm, name)
            except Error as error:
                usable, detail = False, f"found {detail}, but {error}"
        found.append(BackendInfo(name, usable, detail))
    return found


def native_executable() -> Path:
    """The `trtmc` that needs no Python. Started from this process, it uses the same libraries."""
    locate_libraries()
    return installed_file("bin/trtmc")


def cmake_folder() -> Path:
    """The value of trtmc_DIR that lets CMake's `find_package(trtmc)` find this installation."""
    return installed_file("lib/cmake/trtmc/trtmcConfig.cmake").parent


def installed_file(name: str) -> Path:
    """One of the files that CMake installs in the package."""
    # An editable install has two folders: the source, and what was compiled.
    for folder in trtmc.__path__:
        if (path := Path(folder, name)).is_file():
            return path
    raise Error(f"there is no {name} in {' or '.join(trtmc.__path__)}; install trtmc again")
