"""Model calls: retries, pacing and HTTP. What a request or a reply looks like is left to `evalstream.dialects`."""
