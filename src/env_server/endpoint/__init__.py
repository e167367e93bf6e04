"""An episode's OpenAI-compatible endpoint, for code that was not written on the authoring API."""
