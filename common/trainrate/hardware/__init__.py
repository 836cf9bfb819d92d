"""What the machine has, found without torch."""
