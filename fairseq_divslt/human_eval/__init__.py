"""Human evaluation: the protocols, campaigns with their rating page, and the scoring of ratings."""
