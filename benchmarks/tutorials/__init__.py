"""Training loops as a tutorial would write them: correct, plain and untuned."""
