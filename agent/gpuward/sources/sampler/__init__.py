"""The child processes that load vendor libraries, and their supervision."""
