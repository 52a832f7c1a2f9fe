"""What the builder stores so that the runtime can prepare images and audio."""
