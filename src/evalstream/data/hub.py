"""Rows from a data set on the Hugging Face hub."""

from collections.abc import Iterator

from evalstream.data.rows import Row, check_size, is_blank, listed
from evalstream.errors import ConfigError, import_extra


def read_hub(
    name: str, split: str | None = None, *, subset: str | None = None, revision: str | None = None
) -> Iterator[Row]:
    """The rows of one split: by default `test`, or the only one. The `datasets` package downloads and caches it."""
    datasets = import_extra("datasets", "hub")
    try:
        table = datasets.load_dataset(name, subset, split=split, revision=revision)
    except Exception as error:  # it passes on the errors of whichever library failed
        raise ConfigError(
            f"cannot load {name} from the Hugging Face hub: {type(error).__name__}: {error}\n"
            "A private or gated data set needs $HF_TOKEN. Without a network, use a local file as `path`."
        ) from None
    if split is None:
        if "test" not in table and len(table) != 1:
            raise ConfigError(f"{name} has no split called 'test'; choose a `split` from {listed(table)}")
        split = "test" if "test" in table else next(iter(table))
        table = table[split]
    # Reading through Arrow avoids decoding the columns of images or audio.
    records = (record for batch in table.with_format("arrow").iter(256) for record in batch.to_pylist())
    for number, fields in enumerate(records, 1):
        check_size(where := f"{name}, split {split}, row {number}", fields)
        if not is_blank(fields):
            yield Row(where, fields)
