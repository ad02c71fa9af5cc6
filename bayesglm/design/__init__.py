"""From a formula and data to checked numbers, and the specification that replays this on new data."""
