# opencode as an ACP agent that asks before it edits. Takes a model at MODEL_URL.
export OPENCODE_CONFIG_CONTENT='{"model": "local/scripted", "permission": {"edit": "ask"}, "provider": {"local": {
  "npm": "@ai-sdk/openai-compatible", "options": {"baseURL": "{env:MODEL_URL}/v1"}, "models": {"scripted": {}}
}}}'
exec opencode acp
