# Gemini CLI, with the config of docs/guides/mcp-hosts.md. Takes a prompt, and a model at MODEL_URL.
export GOOGLE_GEMINI_BASE_URL="$MODEL_URL" GEMINI_API_KEY=unused GEMINI_CLI_TRUST_WORKSPACE=true
mkdir -p ~/.gemini
cat >~/.gemini/settings.json <<END
{"security": {"auth": {"selectedType": "gemini-api-key"}},
 "privacy": {"usageStatisticsEnabled": false},
 "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}}
END
exec gemini -p "$1" --model scripted --yolo
