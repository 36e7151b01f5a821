"""With this folder on PYTHONPATH, Python on Linux keeps the rule of Windows that a file which is
open can be neither renamed, replaced nor removed."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def _open_files():
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            yield descriptor.readlink()


def _refuse(event, arguments):
    # shutil.rmtree names each file within a folder that it has open.
    places = {"os.remove": [(0, 1)], "os.rename": [(0, 2), (1, 3)]}.get(event, ())
    for name, folder in places:
        base = Path(f"/proc/self/fd/{arguments[folder]}") if arguments[folder] >= 0 else Path()
        path = (base / os.fsdecode(arguments[name])).resolve()
        # On Windows, filelock has other code, which closes its file first.
        is_filelock = sys._getframe(1).f_globals["__name__"].startswith(("filelock", "pathlib"))
        if path in _open_files() and not (is_filelock and path.suffix == ".lock"):
            print(f"Windows would refuse {event} of {path}", file=sys.stderr)
            raise PermissionError(13, "The file is being used by another process", str(path))


sys.addaudithook(_refuse)
