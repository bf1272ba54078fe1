"""What a picture shows, worked out as arrays."""
