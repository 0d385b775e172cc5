"""Trying many recipes on validation rows, and testing the winner once."""
