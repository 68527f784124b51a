"""The application: settings, assembly, the command line, the console and the demo."""
