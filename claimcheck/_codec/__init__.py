"""Items to bytes and back, a run of about a thousand at a time.

Invariants:

- What is read equals what was written, or writing raises. Built-in types come back type for
  type; `values` has the closed table of conversions, and `proof` checks records.
- An item is stored as it was when it was drawn: it is packed or copied before the next is.
- No item's value or refusal depends on its neighbours. A run that fails is halved until the
  parts succeed, or one item is left to blame.
- Sizes are counted before anything is built, on both sides.
- Nothing stored names a class, and no library is imported because of a value.

A run of plain JSON-like items is stored row by row, which is format 1 (`row_writer`,
`row_reader`). Any other is cut into columns, so that compiled code does the work for each value
(`columns`, `column_writer`, `column_reader`). `encoder` and `decoder` are the ways in.
"""
