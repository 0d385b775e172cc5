"""What each view computes. A request is a record whose fields state their limits; an answer is plain data."""
