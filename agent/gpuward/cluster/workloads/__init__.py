"""Who is using each device."""
