"""The people who are greeted: their addresses, zones and dates, and the files that list them."""
