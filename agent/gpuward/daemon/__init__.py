"""Health in the running agent: its clock, its history and its storage."""
