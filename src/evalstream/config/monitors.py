"""Where a run reports to."""

from evalstream.config.table import Table


class MonitorsConfig(Table):
    pass
