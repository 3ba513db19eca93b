"""From columns and a formula to a design. Start with `learning`."""
