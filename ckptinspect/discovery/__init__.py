"""What a path means, and opening it. This package loops over the formats, and knows none of them."""
