"""Images for Apptainer, each unpacked once into the cache. Unlike a SIF file, a folder runs without FUSE or root."""

import asyncio
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

from env_server.runtimes.capacity import exclusive
from env_server.runtimes.host_processes import Tail, run_program
from env_server.runtimes.images import in_full, is_path
from evalstream.sandbox import SandboxError
from evalstream.system.files import cache_dir
from evalstream.system.json_values import digest


async def unpack(image: str) -> tuple[Path, str]:
    """Return the folder that holds an image's files, and the image's WORKDIR."""
    path = Path(image).resolve() if is_path(image) else None
    if path and path.is_dir():
        return path, "/"
    name = digest([str(path), path.stat().st_mtime_ns] if path else in_full(image))
    folder = cache_dir() / "apptainer" / name
    async with exclusive(name):
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            partial = Path(tempfile.mkdtemp(prefix="partial-", dir=folder.parent))
            try:
                await _fill(partial, image, path)
                partial.rename(folder)
            except OSError:
                if not folder.exists():  # else another node that shares this cache was first
                    raise
            finally:
                await asyncio.to_thread(shutil.rmtree, partial, ignore_errors=True)
    return folder / "root", (folder / "workdir").read_text()


async def _fill(folder: Path, image: str, sif: Path | None) -> None:
    # By way of a SIF file, which alone keeps the image's configuration.
    file = str(sif or folder / "pulled.sif")
    if sif is None:
        await _apptainer(f"pull {image}", "pull", "--disable-cache", file, f"docker://{in_full(image)}")
    await _apptainer(f"unpack {image}", "build", "--sandbox", "--fix-perms", str(folder / "root"), file)
    workdir = "/"
    for number in re.findall(
        r"^(\d+) .*\|JSON\.Generic$", await _apptainer(f"read {image}", "sif", "list", file), re.M
    ):
        part = json.loads(await _apptainer(f"read {image}", "sif", "dump", number, file))
        workdir = part.get("WorkingDir") or workdir
    (folder / "workdir").write_text(workdir)
    if sif is None:
        os.remove(file)


async def _apptainer(what: str, *arguments: str) -> str:
    output, complaint = bytearray(), Tail()
    # As root, unpacking asks for every capability, which root within a container has only in a user namespace.
    namespace = ["unshare", "--map-root-user"] if arguments[0] == "build" and not os.geteuid() else []
    if await run_program([*namespace, "apptainer", "--quiet", *arguments], b"", output.extend, complaint.feed):
        raise SandboxError(f"apptainer could not {what}: {str(complaint)[-2000:]}")
    return output.decode(errors="replace")
