"""The `table` recipe: teams of small networks, each member stopped on rows that it never trains on, then blended."""
