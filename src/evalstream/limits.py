"""Size limits. Each is far above real use, and only the item that exceeds one is refused."""

MIB = 1 << 20

CONFIG_BYTES = 4 * MIB
ROW_BYTES = 32 * MIB
TOOL_OUTPUT_BYTES = 8 * MIB
INFO_BYTES = 8 * MIB
REPLY_BYTES = 128 * MIB  # 32,000 tokens with 20 logprobs each come to about 60 MiB
REQUEST_BYTES = 128 * MIB
WIRE_BYTES = 256 * MIB  # must hold any one of the above


def too_large(what: str, limit: int) -> str:
    return f"{what} is over the limit of {limit // MIB} MiB"
