"""Sources and their headers, the driver's builds, and its logs."""
