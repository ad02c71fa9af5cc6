"""From a formula and a table to a design, and the specification that replays this on new data."""
