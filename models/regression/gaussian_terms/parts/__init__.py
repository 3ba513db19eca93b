"""What several Gaussian terms share, and the variants that a setting chooses."""
