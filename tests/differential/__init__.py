"""Each test runs the same code on oarlock and on Paddle, and compares values, dtypes, shapes and gradients."""
