"""Runs a Plan in a worker process, where a wrong kernel can do no harm."""
