import os

import verifiers.v1 as vf


class Counter(vf.Toolset[vf.ToolsetConfig]):
    TOOL_PREFIX = "counter"
    total = 0

    @vf.tool
    def add(self, amount: int) -> str:
        """Add to the total."""
        self.total += amount
        return f"total {self.total}, says process {os.getpid()}"


if __name__ == "__main__":
    Counter.run()
