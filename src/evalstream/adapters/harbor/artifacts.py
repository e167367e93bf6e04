"""Carries the files that a task names from the agent's sandbox to the one in which its tests run."""

import asyncio
import base64
import io
import posixpath
import shlex
import tarfile
from pathlib import PurePosixPath

from evalstream import Sandbox, SandboxError, SandboxWrecked
from evalstream.adapters.harbor.background_processes import ROOT
from evalstream.adapters.harbor.rewards import VerifierError
from evalstream.adapters.harbor.settings import Artifact

_MAX_BYTES = 256 << 20  # in base64, which leaves three quarters for the archive
_TOO_LARGE = "an artifact is too large to copy to the tests' sandbox; the limit is about 190 MB"
_ABSENT = 44
# Prints what kind of thing $path is, and then an archive of the folder's contents or of the one file.
_PACK = f"""
if [ -d "$path" ]; then echo folder; cd "$path" && tar "$@" -cf - . | base64
elif [ -e "$path" ]; then echo file; cd "${{path%/*}}/" && tar -chf - "./${{path##*/}}" | base64
else exit {_ABSENT}; fi
"""
_UNPACK = {
    # It is emptied and not removed, since it may be the working folder or a mount.
    "folder": 'mkdir -p "$path" && cd "$path" && rm -rf ./* ./.[!.]* ./..?* && tar -xof - && chmod 777 .',
    "file": 'mkdir -p "${path%/*}/" && cd "${path%/*}/" && tar -xof -',
}


async def copy_artifact(artifact: Artifact, source: Sandbox, target: Sandbox) -> None:
    """Copy a file or folder to the same path, in place of what is there. One that is missing is left out."""
    path = posixpath.join(".", posixpath.normpath(artifact.source))
    opening = f"path={shlex.quote(path)}; set -- {shlex.join(f'--exclude={each}' for each in artifact.exclude)}\n"
    packed = await source.run(opening + _PACK, user=ROOT, max_output=_MAX_BYTES)
    if packed.exit_code == _ABSENT:
        return
    if packed.truncated or packed.timed_out:
        raise VerifierError(f"{_TOO_LARGE}: {path}")
    kind, _, encoded = packed.stdout.partition("\n")
    try:
        unpack, name = _UNPACK[kind], "." if kind == "folder" else posixpath.basename(path)
        archive = await asyncio.to_thread(lambda: only_inside(base64.b64decode(encoded), name))
    except (ValueError, KeyError, RecursionError, tarfile.TarError) as error:
        raise SandboxWrecked(f"the artifact {path} cannot be read: {packed.stderr.strip()[-500:] or error}") from None
    if (done := await target.run(opening + unpack, stdin=archive, user=ROOT)).exit_code:
        raise SandboxError(f"the artifact {path} cannot be copied to the tests' sandbox: {done.stderr[-500:]}")


def only_inside(archive: bytes, name: str) -> bytes:
    """Rewrite a tar archive with only the files, folders and links that stay under `name`, and no setuid bits.

    The agent may have replaced the `tar` that made it.
    """

    def is_inside(path: str) -> bool:
        normal = PurePosixPath(posixpath.normpath(path))
        return normal.is_relative_to(name) and ".." not in normal.parts

    kept = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as given, tarfile.open(fileobj=kept, mode="w") as safe:
        links = {PurePosixPath(posixpath.normpath(member.name)) for member in given if member.issym()}
        for member in given.getmembers():
            entry = tarfile.TarInfo(posixpath.normpath(member.name))
            entry.mode, entry.mtime = member.mode & 0o777, member.mtime
            if not is_inside(entry.name) or links.intersection(PurePosixPath(entry.name).parents):
                continue
            if member.isdir():
                entry.type = tarfile.DIRTYPE
                safe.addfile(entry)
            elif member.issym():
                entry.type, entry.linkname = tarfile.SYMTYPE, posixpath.normpath(member.linkname)
                if is_inside(posixpath.join(posixpath.dirname(entry.name), entry.linkname)):
                    safe.addfile(entry)
            elif (member.isfile() or member.islnk()) and (file := given.extractfile(member)):
                entry.size = file.seek(0, io.SEEK_END)
                if kept.tell() + entry.size > _MAX_BYTES:  # sparse files and hard links grow when they are unpacked
                    raise VerifierError(_TOO_LARGE)
                file.seek(0)
                safe.addfile(entry, file)
    return kept.getvalue()
