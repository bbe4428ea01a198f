"""What the kernel says of the host, apart from any vendor's library."""
