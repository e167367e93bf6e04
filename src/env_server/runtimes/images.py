"""The names of container images. Pure."""

import re

DEFAULT_IMAGE = "docker.io/library/python:3.13-slim"

_FROM = re.compile(r"FROM\s+(?:--\S+\s+)*(\S+)(?:\s+AS\s+(\S+))?", re.IGNORECASE)
_COPY_FROM = re.compile(r"COPY\s+(?:--\S+\s+)*--from=(\S+)", re.IGNORECASE)
_ARG = re.compile(r"ARG\s+(\w+)=(\S+)", re.IGNORECASE)
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_HERE_DOCUMENT = re.compile(r"<<-?[\"']?(\w+)[\"']?.*?\n\s*\1\s*$", re.DOTALL | re.MULTILINE)


def is_path(image: str) -> bool:
    """Whether this is the path of a folder or a SIF file, and not a name in a registry."""
    return image.startswith(("/", "./", "../")) or image.endswith(".sif")


def in_full(image: str) -> str:
    """Add the registry that Docker assumes to a short image name, since Podman assumes none."""
    first, slash, _ = image.partition("/")
    if slash and ("." in first or ":" in first or first == "localhost"):
        return image
    return f"docker.io/{image}" if slash else f"docker.io/library/{image}"


def short_names(dockerfile: str) -> list[str]:
    """List the images that a Dockerfile uses without naming their registry."""
    arguments: dict[str, str] = {}
    stages, names = {"scratch"}, []
    text = _HERE_DOCUMENT.sub("", re.sub(r"(?m)^[ \t]*#.*\n?", "", dockerfile))
    for line in map(str.strip, re.sub(r"\\[ \t]*\n", " ", text).splitlines()):
        if found := _ARG.match(line):
            arguments[found[1]] = found[2].strip("\"'")
        elif found := _FROM.match(line) or _COPY_FROM.match(line):
            name = _VARIABLE.sub(lambda use: arguments.get(use[1] or use[2], "$"), found[1])
            if name.lower() not in stages and not name.isdecimal() and "$" not in name and in_full(name) != name:
                names.append(name)
            stages.update(stage.lower() for stage in found.groups()[1:] if stage)
    return list(dict.fromkeys(names))
