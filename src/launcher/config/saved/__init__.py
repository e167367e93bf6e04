"""The configs that `eval`, `sft` and a sweep save with their runs, and that a resume reads back."""
