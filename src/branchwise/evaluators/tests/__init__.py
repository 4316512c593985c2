"""`solve --check`: a patch for a repository, in any language, until a command passes."""
