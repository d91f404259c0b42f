"""What a target class is given: rows, their features, and a risk to minimize over them."""
