"""Numba's disk cache, keyed on everything that a module's machine code is compiled from.

Numba compares a cached function with its own source file only, so it misses a change to a function
or a constant in another file. This module identifies the cached code by a digest of the source and
all its dependencies instead.

This is the only file that uses Numba's cache locators, which are not a stable interface.
`tests/learners/test_compiling.py` fails if they change.
"""

import atexit
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import InTreeCacheLocator, UserProvidedCacheLocator, UserWideCacheLocator

from ctpsrl.jit.digest import digest_of


class DigestLocator:
    """A cache locator that uses Numba's usual folders, but identifies the source by its digest."""

    @staticmethod
    def from_function(function: Callable[..., Any], source: str) -> Any:
        digest = digest_of(function.__module__)
        locators: Any = UserProvidedCacheLocator, InTreeCacheLocator, UserWideCacheLocator
        for kind in locators:
            if locator := kind.from_function(function, source):
                locator.get_source_stamp = locator.get_disambiguator = lambda: digest
                _delete_stale_files(Path(locator.get_cache_path()), Path(source), digest)
                return locator
        return None


def cached_njit(function: Callable[..., Any], **options: Any) -> Any:
    """Return `numba.njit(function)`, cached on disk if any folder can be written to."""
    config: Any = numba.config
    # The setting is global, so it is restored for other users of Numba in this process.
    previous, config.CACHE_LOCATOR_CLASSES = (
        config.CACHE_LOCATOR_CLASSES,
        f"{__name__}.DigestLocator",
    )
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:
        # Numba can write to none of its folders, as in a read-only container.
        return numba.njit(function, cache=_use_temporary_folder(), **options)
    finally:
        config.CACHE_LOCATOR_CLASSES = previous


@cache
def _delete_stale_files(folder: Path, source: Path, digest: str) -> None:
    """Delete the module's files with another digest, and those of modules that no longer exist."""
    for file in folder.glob("*.nb[ic]"):
        module = file.name.partition(".")[0]
        is_outdated = module == source.stem and digest not in file.name
        if is_outdated or not source.with_stem(module).exists():
            with suppress(OSError):
                file.unlink()


@cache
def _use_temporary_folder() -> bool:
    """Point Numba at a temporary copy of NUMBA_CACHE_DIR, and return whether that was possible.

    Numba does not even read from a folder that it cannot write to.
    """
    config: Any = numba.config
    try:
        folder = tempfile.mkdtemp(prefix="ctpsrl-compiled-")
    except OSError:
        return False
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    # Copying file by file leaves the original's permissions behind.
    for file in Path(config.CACHE_DIR).glob("*/*.nb?") if config.CACHE_DIR else ():
        with suppress(OSError):
            (copy := Path(folder, file.parent.name)).mkdir(exist_ok=True)
            shutil.copyfile(file, copy / file.name)
    config.CACHE_DIR = folder
    return True
