"""What a run adds up to: tallies, statistics, summaries, comparisons and transcripts."""
