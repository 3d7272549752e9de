"""Human rating studies of replies. Imports no torch."""
