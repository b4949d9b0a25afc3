"""The one executor: a plain Plan in, a Run out. Launches use it directly, and the guard in its worker."""
