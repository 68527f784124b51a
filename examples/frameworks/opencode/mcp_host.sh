# opencode, with the config of docs/guides/mcp-hosts.md. Takes a prompt, and a model at MODEL_URL.
export OPENCODE_CONFIG_CONTENT='{"provider": {"local": {
  "npm": "@ai-sdk/openai-compatible", "options": {"baseURL": "{env:MODEL_URL}/v1"}, "models": {"scripted": {}}
}}}'
exec opencode run "$1" --model local/scripted
