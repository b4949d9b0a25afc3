"""What can be learnt from a program's syntax tree without running it. Each thing is worked out in one place here."""
