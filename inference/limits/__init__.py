"""What the engines may spend, in memory and in time."""
