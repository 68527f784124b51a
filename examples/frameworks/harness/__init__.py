"""What `scripts/frameworks` runs the examples in. It lives in Waybill's environment, and no example imports it."""
