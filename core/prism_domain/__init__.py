"""What Prism knows and decides: a folder for each feature, with its tables, queries and rules."""
