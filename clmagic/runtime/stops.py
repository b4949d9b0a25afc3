"""Tells a notebook that Stop was pressed, where a search or a sweep answered it with its results so far."""

import threading

absorbed = threading.Event()
