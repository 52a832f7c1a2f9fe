"""`trtmc doctor`: what is installed, what works, and what to do about the rest."""

import ctypes
import os
import platform
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from importlib import metadata

from packaging.requirements import Requirement

import trtmc
from trtmc_cli.flags import Parser
from trtmc_cli.output import show, show_json, table

_DESCRIPTION = """\
Check this installation: versions, backends, media libraries, extras, families and the cache.
It exits with 1 if something is broken. A missing extra or GPU is not.
"""

_REINSTALL = "install trtmc again"
_BACKEND_REMEDIES = {
    "cuda": "it needs an NVIDIA GPU and its driver; `--sm 90` builds for another machine's GPU",
} | {
    name: f"it needs an NVIDIA GPU, {product}, and trtmc compiled with its C++ headers: download "
    "them from NVIDIA, then install trtmc from source with TENSORRT_ROOT naming their folder"
    for name, product in (("tensorrt", "TensorRT 10.15+"), ("tensorrt-rtx", "TensorRT-RTX"))
}


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str
    remedy: str | None = None


def execute(command: str, words: Sequence[str]) -> None:
    parser = Parser(command, "[--cmake-dir] [--json]", _DESCRIPTION)
    parser.add_argument(
        "--cmake-dir", action="store_true", help="only print the folder of the CMake package"
    )
    arguments = parser.parse(words)
    if not arguments.cmake_dir:
        _check(arguments.json)
    elif arguments.json:
        show_json({"cmake_dir": str(trtmc.cmake_folder())})
    else:
        show(str(trtmc.cmake_folder()))


def _check(as_json: bool) -> None:
    required = {
        "versions": [*_versions()],
        "families": [*_families()],
        "media": [*_media()],
        "paths": [_executable(), _cache()],
    }
    backends = [*_backends()]
    broken = [found.name for group in required.values() for found in group if not found.ok]
    if not any(backend.ok for backend in backends):
        broken.append("every backend")
    groups = required | {"backends": backends, "extras": [*_extras()]}

    if as_json:
        report = {name: [*map(asdict, group)] for name, group in groups.items()}
        show_json({"ok": not broken, "version": trtmc.__version__} | report)
    else:
        show("\n\n".join(f"{name}\n{table([*_rows(group)])}" for name, group in groups.items()))
    if broken:
        raise trtmc.Error(f"there is a problem with {', '.join(broken)}; see the remedies listed")


def _rows(findings: Sequence[Finding]) -> Iterator[tuple[str, str, str]]:
    for found in findings:
        yield f"  {found.name}", "ok" if found.ok else "no", found.detail
        if found.remedy:
            yield "", "", found.remedy


def _requirements(extra: str) -> list[Requirement]:
    """What an extra adds to the package's own requirements, which are those of the extra ''."""

    def applies(requirement: Requirement, name: str) -> bool:
        return requirement.marker is None or requirement.marker.evaluate({"extra": name})

    declared = map(Requirement, metadata.requires("trtmc") or ())
    return [item for item in declared if applies(item, extra) and not (extra and applies(item, ""))]


def _package(requirement: Requirement) -> Finding:
    remedy = f"run `pip install '{requirement.name}{requirement.specifier}'`"
    try:
        version = metadata.version(requirement.name)
    except metadata.PackageNotFoundError:
        return Finding(requirement.name, False, "not installed", remedy)
    if requirement.specifier.contains(version, prereleases=True):
        return Finding(requirement.name, True, version)
    return Finding(requirement.name, False, f"{version}, not {requirement.specifier}", remedy)


def _versions() -> Iterator[Finding]:
    yield Finding("trtmc", True, trtmc.__version__)
    system = f"{platform.system()} {platform.machine()}"
    yield Finding("python", True, f"{platform.python_version()} on {system}")
    yield from map(_package, _requirements(""))


def _extras() -> Iterator[Finding]:
    for extra in metadata.metadata("trtmc").get_all("Provides-Extra") or ():
        packages = [*map(_package, _requirements(extra))]
        ok = all(package.ok for package in packages)
        detail = "; ".join(f"{package.name} {package.detail}" for package in packages)
        yield Finding(extra, ok, detail, None if ok else f"run `pip install 'trtmc[{extra}]'`")


def _backends() -> Iterator[Finding]:
    try:
        backends = trtmc.list_backends()
    except ImportError as error:
        yield Finding("runtime", False, str(error), _REINSTALL)
        return
    for backend in backends:
        remedy = None if backend.usable else _BACKEND_REMEDIES.get(backend.name)
        yield Finding(backend.name, backend.usable, backend.detail, remedy)


def _families() -> Iterator[Finding]:
    try:
        families = trtmc.list_families()
    except (trtmc.Error, ImportError) as error:
        yield Finding("the list of families", False, str(error))
        return
    remedy = f"compile the family's runtime folder, or {_REINSTALL}"
    for family in families:
        if family.library is None:
            yield Finding(family.name, False, "it has no library", remedy)
            continue
        try:
            ctypes.CDLL(str(family.library), os.RTLD_NOW)
        except OSError as error:
            yield Finding(family.name, False, str(error), remedy)
        else:
            yield Finding(family.name, True, str(family.library))


def _media() -> Iterator[Finding]:
    try:
        from trtmc.deployment.media import AUDIO, IMAGES
    except ImportError:
        return  # the runtime is broken, which the backends report
    for library in (IMAGES, AUDIO):
        try:
            path = library.path()
            ctypes.CDLL(str(path), os.RTLD_NOW)
        except trtmc.Error as error:
            yield Finding(library.name, False, str(error))
        except OSError as error:
            yield Finding(library.name, False, str(error), library.remedy)
        else:
            yield Finding(library.name, True, f"for {library.purpose}: {path}")


def _executable() -> Finding:
    try:
        return Finding("executable", True, str(trtmc.native_executable()))
    except trtmc.Error as error:
        return Finding("executable", False, str(error))


def _cache() -> Finding:
    folder = trtmc.cache_folder()
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        remedy = "set TRTMC_CACHE to a writable folder"
        return Finding("cache", False, f"{folder} cannot be written", remedy)
    sizes = [path.stat().st_size for path in folder.glob("bundles/*.bundle")]
    count = f"{len(sizes)} bundle{'' if len(sizes) == 1 else 's'}"
    return Finding("cache", True, f"{folder} ({count}, {sum(sizes) / 1e6:,.0f} MB)")
