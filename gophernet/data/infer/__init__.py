"""The second stage: deciding what the columns of a table are."""
