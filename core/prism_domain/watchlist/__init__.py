"""The watch list and the rules, from the control topic to the tables."""
