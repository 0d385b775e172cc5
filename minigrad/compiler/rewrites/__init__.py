"""The passes that turn a graph into another graph with the same results, before any loop is planned."""
