"""How often a fit's `ok` tells the truth, on seeded problems whose posteriors are known."""
