"""Problems, settings, requests and errors: the vocabulary that every other layer shares."""
