"""What a model is made of: bases, and the terms and penalties that they form."""
