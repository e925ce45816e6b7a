"""Many runs: in workers, and kept so that none is made twice."""
