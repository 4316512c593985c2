"""Download a small model and serve it locally with llama.cpp, so that no account is needed."""
