"""Records for presenting a result, and their renderings. Nothing here estimates."""
