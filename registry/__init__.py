"""Which agents exist, who may see them, their health, search and catalogs."""
