"""Agents as models: OpenAI's chat completions API, so that any chat client can be a caller."""
