# Codex, with the config of docs/guides/mcp-hosts.md. Takes a prompt, and a model at MODEL_URL.
# Unless the server is required, the turn may start before its tools are listed.
exec codex exec "$1" --skip-git-repo-check --model scripted \
    -c mcp_servers.waybill.required=true \
    -c model_provider=scripted \
    -c "model_providers.scripted={name='Scripted', base_url='$MODEL_URL/v1', wire_api='responses'}" \
    -c analytics.enabled=false -c check_for_update_on_startup=false -c features.plugins=false
