"""The programs and services whose conversations can be imported: a file or folder for each."""
