"""`prism backup` and `prism restore`: rows by COPY, into tables that the migrations make."""
