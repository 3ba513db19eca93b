"""Point fits: least squares, its penalised forms, and support vector regression."""
