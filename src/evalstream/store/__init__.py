"""The run folder's formats: its layout, plan, trace stream, metrics and lock."""
