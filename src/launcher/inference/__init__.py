"""The embedded model: a small OpenAI-compatible server on CTranslate2, for the CPU."""
