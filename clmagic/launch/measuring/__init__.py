"""Times a Job on copies of its arrays. `Launch.bench` needs it here; the lab builds on it."""
