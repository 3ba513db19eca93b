"""What the Markov chain engines are built from."""
