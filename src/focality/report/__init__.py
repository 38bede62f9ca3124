"""Statistics, figures and the HTML page: tables in, pictures out."""
