"""An OpenAI-compatible chat endpoint as an agent."""
