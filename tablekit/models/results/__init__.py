"""What those functions return."""
