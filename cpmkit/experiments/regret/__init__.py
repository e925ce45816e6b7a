"""What the actions of a run have cost, beside the best that could have been done."""
