"""The magics, and what they show. The only layer that knows of IPython and ipywidgets."""
