"""What is known of architectures, how to read their weights, and how to run them."""
