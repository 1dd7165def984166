"""From a table file to blocks of numbers.

DuckDB finds the separator and splits the cells (`source`, `delimited`). `layout` says which rows
and columns are the table, `quotes` whether a cell has swallowed rows, `cells` what each column
holds, and `rows` gives the result in blocks.
"""
