"""The server's process. It reads its brief from stdin, and ends when that closes."""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

import msgspec

from evalstream.errors import ConfigError, import_extra
from evalstream.processes import on_orphaned
from launcher.inference.reports import Brief, Downloading, Failed, Listening, Loaded, Report

_PACKAGES = ("ctranslate2", "jinja2", "ml_dtypes", "safetensors", "tokenizers")
_OTHERWISE = "To use a model that is served elsewhere, point at its endpoint: --client.base_url http://HOST:8000/v1"


async def serve(brief: Brief, pipe: int) -> None:
    def report(message: Report) -> None:
        os.write(pipe, msgspec.json.encode(message) + b"\n")

    try:
        for package in _PACKAGES:
            import_extra(package, "local")
        from launcher.inference.model import Model
        from launcher.inference.server import Server
        from launcher.inference.store import open_model

        if brief.loaded:
            model = Model(Path(brief.loaded.converted), brief.loaded.source)
        else:
            model = open_model(brief.name, lambda *progress: report(Downloading(*progress)))
    except ConfigError as error:
        report(Failed(f"cannot run {brief.name} here: {str(error).rstrip('.')}. {_OTHERWISE}"))
        return

    def announce(model: Model) -> None:
        print(f"Loaded {model.card.root}", file=sys.stderr, flush=True)
        report(Loaded(model.source, str(model.folder)))

    announce(model)
    server = Server(brief.name, model, announce)
    del model  # or it would stay in memory after a swap
    try:
        report(Listening(await server.listen(brief.host, brief.port)))
    except OSError as error:
        report(Failed(f"cannot listen on {brief.host}, port {brief.port}: {error.strerror or error}"))
        return
    await asyncio.Event().wait()


def main() -> None:
    brief = msgspec.json.decode(sys.stdin.buffer.readline(), type=Brief)
    os.makedirs(brief.scratch, 0o700, exist_ok=brief.loaded is not None)
    tempfile.tempdir = brief.scratch

    def end() -> None:
        shutil.rmtree(brief.scratch, ignore_errors=True)
        os._exit(0)

    on_orphaned(end)
    pipe = os.dup(1)
    os.dup2(2, 1)  # whatever a library prints goes to the log
    # CTranslate2 imports these if it can, which takes seconds, for converters that we do not use.
    sys.modules.update(dict.fromkeys(("torch", "transformers")))  # type: ignore[arg-type]
    asyncio.run(serve(brief, pipe))


if __name__ == "__main__":
    main()
