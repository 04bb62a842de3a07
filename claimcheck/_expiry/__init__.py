"""How blobs go away: lifecycle rules, and the producers' sweep where there is none."""
