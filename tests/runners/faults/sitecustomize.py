"""Makes one call of a dpbeam function go wrong, in whichever process reaches it first.

FAULT_FOLDER/plan holds `module:function action`.
"""

import importlib.abc
import importlib.machinery
import os
import signal
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["FAULT_FOLDER"])
TARGET, ACTION = (FOLDER / "plan").read_text().split()
MODULE, FUNCTION = TARGET.split(":")


def strike():
    try:
        (FOLDER / "struck").open("x").close()
    except FileExistsError:
        return
    if ACTION == "raise":
        raise ConnectionError("a planted fault")
    if ACTION == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(120)


class Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name != MODULE:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_patch(module):
            load(module)
            *owners, last = FUNCTION.split(".")
            owner = getattr(module, owners[0]) if owners else module
            original = getattr(owner, last)

            def patched(*arguments, **options):
                result = original(*arguments, **options)
                strike()
                return result

            setattr(owner, last, patched)

        spec.loader.exec_module = load_and_patch
        return spec


sys.meta_path.insert(0, Finder())
