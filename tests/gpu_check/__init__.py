"""`./dev gpu-check`: runs the checks that matter on a real GPU, and prints one table."""
