"""Problems and agents in this process, with the client's calls, answers and errors."""
