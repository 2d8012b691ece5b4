"""Types, errors and limits that every other room shares."""
