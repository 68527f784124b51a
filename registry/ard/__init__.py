"""Agentic Resource Discovery: publishing this gateway's public agents, and following other organisations' catalogs."""
