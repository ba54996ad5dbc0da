"""Each command and its flags. Each imports its work only when it runs, so help is instant."""
