"""The embedded server's process. It reads a StartupMessage from stdin, and exits when stdin closes."""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

import msgspec

from evalstream.errors import ConfigError, import_extra
from evalstream.system.processes import on_orphaned
from launcher.inference.startup_messages import Downloading, Failed, Listening, Loaded, Report, StartupMessage

_PACKAGES = ("ctranslate2", "jinja2", "ml_dtypes", "safetensors", "tokenizers")
_OTHERWISE = "To use a model that is served elsewhere, point at its endpoint: --client.base_url http://HOST:8000/v1"


async def serve(startup: StartupMessage, pipe: int) -> None:
    def report(message: Report) -> None:
        os.write(pipe, msgspec.json.encode(message) + b"\n")

    try:
        for package in _PACKAGES:
            import_extra(package, "local")
        from launcher.inference.model import Model
        from launcher.inference.model_cache import open_model
        from launcher.inference.server import Server

        if startup.loaded:
            model = Model(Path(startup.loaded.converted), startup.loaded.source)
        else:
            model = open_model(startup.name, lambda *progress: report(Downloading(*progress)))
    except ConfigError as error:
        report(Failed(f"cannot run {startup.name} here: {str(error).rstrip('.')}. {_OTHERWISE}"))
        return

    def report_loaded(model: Model) -> None:
        print(f"Loaded {model.info.root} in {model.precision}", file=sys.stderr, flush=True)
        report(Loaded(model.source, str(model.folder)))

    report_loaded(model)
    server = Server(startup.name, model, report_loaded)
    del model  # this reference would keep the weights in memory after a weight update
    try:
        report(Listening(await server.listen(startup.host, startup.port)))
    except OSError as error:
        report(Failed(f"cannot listen on {startup.host}, port {startup.port}: {error.strerror or error}"))
        return
    await asyncio.Event().wait()


def main() -> None:
    startup = msgspec.json.decode(sys.stdin.buffer.readline(), type=StartupMessage)
    os.makedirs(startup.scratch, 0o700, exist_ok=startup.loaded is not None)
    tempfile.tempdir = startup.scratch

    def end() -> None:
        shutil.rmtree(startup.scratch, ignore_errors=True)
        os._exit(0)

    on_orphaned(end)
    pipe = os.dup(1)
    os.dup2(2, 1)  # stdout carries the reports, so send what libraries print to the log
    # CTranslate2 imports these if it can, which takes seconds, for converters that we do not use.
    sys.modules.update(dict.fromkeys(("torch", "transformers")))  # type: ignore[arg-type]
    asyncio.run(serve(startup, pipe))


if __name__ == "__main__":
    main()
