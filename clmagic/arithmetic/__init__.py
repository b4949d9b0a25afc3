"""Arrays whose arithmetic runs on the device."""
