"""The running server: its sockets, its HTTP application, and its processes."""
