"""What a report takes from a fitted table: scores and their errors, stability and forecasts."""
