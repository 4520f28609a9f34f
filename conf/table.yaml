# The settings of every command that reads a table.
data: ???  # CSV, TSV, whitespace-separated text, xlsx or Parquet

read:  # null: detected from the file
  separator: null
  decimal: null
  encoding: null
  header: null
  sheet: null
  date_format: null
  categories: null
  missing: null
