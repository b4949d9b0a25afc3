"""The checker, which finds data races, barrier divergence and reads of unset local memory."""
