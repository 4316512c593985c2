"""Calls to OpenAI-compatible servers, and the embedded one."""
