"""The log posterior and its gradient as machine code that nutpie calls by address.

`kernel` describes one model as a record, which `driver` reads. The driver is the same for every model: `native`
compiles it once and caches it. It calls a loop that `loop` generates from the family's own row function, in a few
hundredths of a second, so no family's code is ever cached or stale.
"""
