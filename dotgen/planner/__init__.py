"""From labels and sizes to an order. Knows no IR and no array."""
