"""The station file: finding it, checking it and opening its entries."""
