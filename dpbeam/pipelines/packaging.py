"""Packs the installed dpbeam as a wheel, so that remote workers run the launcher's very code."""

import base64
import hashlib
import importlib.metadata
import zipfile
from pathlib import Path

import dpbeam

_WHEEL = "Wheel-Version: 1.0\nGenerator: dpbeam\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def build_wheel(folder: Path) -> Path:
    package = Path(dpbeam.__file__).parent
    installed = importlib.metadata.distribution("dpbeam")
    name = f"dpbeam-{installed.version}"
    contents = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in sorted(package.rglob("*.py"))
    }
    metadata = installed.read_text("METADATA") or installed.read_text("PKG-INFO") or ""
    contents[f"{name}.dist-info/METADATA"] = metadata.encode()
    contents[f"{name}.dist-info/WHEEL"] = _WHEEL.encode()
    record = f"{name}.dist-info/RECORD"
    lines = [f"{record},,\n"]
    for path, data in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        lines.append(f"{path},sha256={digest},{len(data)}\n")
    contents[record] = "".join(lines).encode()
    wheel = folder / f"{name}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, data in contents.items():
            archive.writestr(path, data)
    return wheel
