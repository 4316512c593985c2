"""Call language models: hosted APIs, OpenAI-compatible servers and the embedded server."""
