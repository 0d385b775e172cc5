"""The third stage: from columns to the numbers that a network takes."""
