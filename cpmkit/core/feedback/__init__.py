"""What is seen after acting: the outcomes, the rows that show them, and the checks on what users report."""
