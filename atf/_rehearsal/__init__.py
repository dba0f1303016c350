"""What ``atf site`` does: capture a site, check it on a build, and compare two twins."""
