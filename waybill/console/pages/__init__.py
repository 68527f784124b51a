"""What each page reads and each form does. `routes.py` gives them their addresses."""
