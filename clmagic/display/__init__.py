"""One document model under all HTML and text. Only this folder knows HTML, or nbval's markers."""
