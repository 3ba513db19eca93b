"""The plots behind `posterity.plots`, and what they share."""
