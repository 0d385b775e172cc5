"""The first stage: from a file or a typed query to a `Table` of cells."""
