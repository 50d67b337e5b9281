"""Problems: every input format becomes a `Problem` here."""
