"""The web console: pages rendered on the server, over the API's own handlers."""
